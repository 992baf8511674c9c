package main

import (
	"bytes"
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/godnn/godnn/internal/testing/testenv"
	"github.com/godnn/godnn/onnx"
)

func TestClassify(t *testing.T) {
	model, err := onnx.Open(testenv.Data(t, "models", "squeezenet", "model.onnx"))
	if err != nil {
		t.Fatal(err)
	}
	defer model.Close()
	c, err := newClassifier(model)
	if err != nil {
		t.Fatal(err)
	}
	kitten, err := os.ReadFile(testenv.Data(t, "models", "squeezenet", "kitten_224.png"))
	if err != nil {
		t.Fatal(err)
	}
	post := func(body []byte) *httptest.ResponseRecorder {
		response := httptest.NewRecorder()
		c.ServeHTTP(response, httptest.NewRequest(http.MethodPost, "/classify", bytes.NewReader(body)))
		return response
	}
	var classes []class
	if err := json.NewDecoder(post(kitten).Body).Decode(&classes); err != nil || len(classes) != 5 || classes[0].Index != 281 {
		t.Errorf("got %v (%v), want class 281 first", classes, err)
	}
	if response := post(kitten[:100]); response.Code != http.StatusBadRequest {
		t.Errorf("a truncated image gave status %d", response.Code)
	}
}

func TestLabelsAsWindowsSavesThem(t *testing.T) {
	path := filepath.Join(t.TempDir(), "labels.txt")
	for _, file := range []string{"\ufeffa\nb", "\xff\xfea\x00\n\x00b\x00"} {
		testenv.Check(t, os.WriteFile(path, []byte(file), 0o600))
		if got, err := readLabels(path); err != nil || !slices.Equal(got, []string{"a", "b"}) {
			t.Errorf("%q gave %q, %v", file, got, err)
		}
	}
}

func TestAModelOfGreyImagesIsRefusedAtTheStart(t *testing.T) {
	model := testenv.Must(onnx.Open(testenv.Data(t, "models", "mnist", "model.onnx")))
	defer model.Close()
	if _, err := newClassifier(model); err == nil {
		t.Error("it was accepted")
	}
}
