package problem

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/godnn/godnn/internal/testing/testenv"
)

func lines(t *testing.T, args ...string) []string {
	t.Helper()
	problems, err := Parse(args...)
	if err != nil {
		t.Fatal(err)
	}
	return texts(problems)
}

func texts(problems []Problem) []string {
	var all []string
	for _, p := range problems {
		all = append(all, p.String())
	}
	return all
}

func TestParse(t *testing.T) {
	for _, c := range []struct{ args, want string }{
		{"--conv ic3oc8ih5kh3", "--conv mb2ic3oc8_ih5oh3kh3sh1ph0_iw5ow3kw3sw1pw0"},
		{"--conv --mb=4 g2ic4oc8_iw9ow5kw3sw2dw1", "--conv g2mb4ic4oc8_iw9ow5kw3sw2pw2dw1"},
		{"--deconv ic1oc1iw4kw3sw2pw1", "--deconv mb2ic1oc1_iw4ow7kw3sw2pw1"},
		{"--deconv ic1oc1iw4ow5kw3sw2", "--deconv mb2ic1oc1_iw4ow5kw3sw2pw2"},
		{"--pool --alg=pooling_avg_exclude_padding ic1id2kd2",
			"--pool --alg=avg_np mb2ic1_id2od1kd2sd1pd0_ih2oh1kh2sh1ph0_iw2ow1kw2sw1pw0"},
		{`--lrn ic16_ih5_k14.2_n"a:b*3"`, `--lrn mb2ic16_ih5_iw5_k14.2_n"a:b*3"`},
		{"--bnorm ic3eps1e-5n$(x)", `--bnorm mb2ic3_eps0.00001_n"_(x)"`},
		{"--rnn --t=7 sic4dhc8", "--rnn l1t7mb2sic4slc4dhc8dic8"},
		{"--eltwise --dir=bwd_d --alg=eltwise_tanh_use_dst_for_bwd 3", "--eltwise --dir=BWD_D --alg=tanh_dst 3"},
		{"--binary --alg=,MUL --ddt=s8,u8 2:2",
			"--binary --ddt=s8 2:2|--binary --ddt=s8 --alg=mul 2:2|--binary --ddt=u8 2:2|--binary --ddt=u8 --alg=mul 2:2"},
		{"--softmax --axis=0 2x3 --reset 4x5", "--softmax --axis=0 2x3|--softmax 4x5"},
		{"--sum --match=keep 1nkeep 2ndrop --matmul 1x2:2x3", `--sum 1_n"keep"|--matmul 1x2:2x3`},
	} {
		if got := strings.Join(lines(t, c.args), "|"); got != c.want {
			t.Errorf("%s\n got %s\nwant %s", c.args, got, c.want)
		}
	}
}

func TestErrorsNameTheCause(t *testing.T) {
	for args, want := range map[string]string{
		"2x3":                                 "name a driver first",
		"--conv ic3ih5kh3":                    "oc is missing",
		"--conv ic3oc3ih5":                    "kh is missing",
		"--conv ic3oc3":                       "no spatial size",
		"--conv ic3oc3ih5kh9":                 "does not fit",
		"--conv ic3oc3ih5kh3sh0":              "must be positive",
		"--conv ic3oc3id5kd1ih5kh3":           "both height and width",
		"--conv ic3oc3ih5kh3zz1":              "key zz: not one of",
		"--conv ic3oc3ih5kh":                  `want a key and a number at "kh"`,
		"--conv ic-3oc3ih5kh1":                "outside 0 to",
		"--conv ic99999999999999999999":       "overflows",
		"--conv --dt=f32:f32":                 "2 fields, want 1 or 3",
		"--conv --dt=f33":                     `"f33" is not one of`,
		"--conv --axis=1":                     "unknown option",
		"--conv --dir":                        "want --dir=VALUE",
		"--conv --match=(":                    "missing closing",
		"--conv --attr-post-ops=relu+frob":    `"frob" is not sum`,
		"--conv --attr-post-ops=add":          "needs the type",
		"--conv --attr-post-ops=relu:1:2:3:4": `unexpected "4"`,
		"--conv --attr-scales=src:common":     "needs a value",
		"--conv --attr-scales=bias:per_oc":    `"bias" is not src`,
		"--conv --batch=missing":              "does not exist",
		"--matmul 2x3":                        "want 2 to 3 shapes",
		"--matmul 2x2:2x2 --dt=f16":           `"--dt=f16": no problem follows`,
		"--matmul --batch list":               "want --batch=FILE",
		"--matmul --match 2x2:2x2":            "want --match=REGEX",
		"--matmul 2:2":                        "at least 2 dimensions",
		"--reorder 2xx3":                      `"" is not an integer`,
		"--bnorm --flags=GX":                  "letters GCHRA",
		"--sum 1" + strings.Repeat("x1", 12):  "at most 12",
		"--eltwise --alpha=1,x":               `"x" is not a number`,
		"--softmax --inplace=maybe":           "neither true nor false",
		"--sum --sdt=" + strings.Repeat(",", 2000) + " --ddt=" + strings.Repeat(",", 2000) + " 1": "more than",
	} {
		if _, err := Parse(args); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.60s: got %v, want %q", args, err, want)
		}
	}
}

func TestAttributes(t *testing.T) {
	problems, err := Parse("--matmul --attr-scales=src0:common:0.5+wei:per_ocic:bf16:32x1",
		"--attr-post-ops=sum:0.5:3:u8+eltwise_clip:-1e+00:2e+38+mul:s8:per_dim_02:abc+select:f16.per_oc:1", "1x1:1x1")
	if err != nil {
		t.Fatal(err)
	}
	q := problems[0].Quants("attr-scales")
	if q[0].Arg != "src" || *q[0].Value != 0.5 || q[1].Type != "bf16" || !slices.Equal(q[1].Groups, []int{32, 1}) {
		t.Errorf("scales: %+v", q)
	}
	want := []PostOp{
		{Kind: Sum, Scale: 0.5, ZeroPoint: 3, Type: "u8"},
		{Kind: Eltwise, Alg: "clip", Alpha: -1, Beta: 2e38, Scale: 1},
		{Kind: Binary, Alg: "mul", Scale: 1, Type: "s8", Mask: "per_dim_02", Tag: "abc"},
		{Kind: Binary, Alg: "select", Scale: 1, Type: "f16", Mask: "per_oc", CondMask: "1"},
	}
	if got := problems[0].PostOps(); !slices.Equal(got, want) {
		t.Errorf("got %+v\nwant %+v", got, want)
	}
	if bits := want[2].Mask.Bits(3, 0, 0); bits != 5 {
		t.Errorf("per_dim_02 has bits %d", bits)
	}
}

func writeFile(t *testing.T, path, text string) string {
	t.Helper()
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return "--batch=" + path
}

func TestBatchFilesAsEditorsSaveThem(t *testing.T) {
	const clean = "# comment\n--alg=abs, \\\n  exp,\\\n log # 9x9\n--dt=f32 \\\n --batch=shapes\n"
	crlf := strings.ReplaceAll(clean, "\n", "\r\n")
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(crlf)
	if err != nil {
		t.Fatal(err)
	}
	dir := t.TempDir()
	writeFile(t, filepath.Join(dir, "shapes"), "2x3 --dt=f16")
	want := []string{"--eltwise --alg=abs 2x3", "--eltwise --alg=exp 2x3", "--eltwise --alg=log 2x3", "--eltwise --dt=f16 1"}
	for _, text := range []string{clean, crlf, strings.ReplaceAll(clean, "\n", "\r"), "\ufeff" + crlf, utf16} {
		got := lines(t, "--eltwise", writeFile(t, filepath.Join(dir, "my list"), text), "--alg= 1")
		if !slices.Equal(got, want) {
			t.Errorf("%q gave %q", text, got)
		}
	}
}

func TestBatchErrors(t *testing.T) {
	for text, want := range map[string]string{
		"--batch=list --batch=list": "include itself",
		"1\n\n--dt=f33":             "list:3: ",
	} {
		_, err := Parse("--eltwise", writeFile(t, filepath.Join(t.TempDir(), "list"), text))
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", text, err, want)
		}
	}
}

func TestSample(t *testing.T) {
	all, err := Parse("--eltwise --dir=FWD_D,BWD_D --alpha=1,2,3,4,5,6,7,8,9 1 2 3 4 5")
	if err != nil {
		t.Fatal(err)
	}
	first := Sample(all, 10, 1, Problem.Backward)
	if len(first) != 10 || slices.ContainsFunc(first, func(p Problem) bool { return !p.Backward() }) {
		t.Errorf("drew %v", first)
	}
	if !slices.Equal(texts(first), texts(Sample(all, 10, 1, Problem.Backward))) {
		t.Error("one seed drew two samples")
	}
	if slices.Equal(texts(first), texts(Sample(all, 10, 2, Problem.Backward))) {
		t.Error("two seeds drew one sample")
	}
}

func TestCapBatch(t *testing.T) {
	problems, err := Parse("--ip mb9ic9oc9 --matmul 9x9:9x9 9x9x9:1x9x9 9x9x9:9x9x9")
	if err != nil {
		t.Fatal(err)
	}
	for i, want := range []string{"mb4ic9oc9", "4x9:9x9", "4x9x9:1x9x9", "4x9x9:4x9x9"} {
		if got := problems[i].CapBatch(4).String(); !strings.HasSuffix(got, " "+want) {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func checkReadsBack(t *testing.T, p Problem) {
	t.Helper()
	if got := lines(t, p.String()); len(got) != 1 || got[0] != p.String() {
		t.Fatalf("%s reads back as %q", p, got)
	}
}

func TestEveryListParses(t *testing.T) {
	root := testenv.Data(t, "benchdnn")
	for _, driver := range Drivers() {
		files, err := filepath.Glob(filepath.Join(root, driver, "*"))
		if err != nil || len(files) == 0 {
			t.Fatalf("no lists for %s: %v", driver, err)
		}
		for _, file := range files {
			problems, err := Parse("--"+driver, "--batch="+file)
			if err != nil {
				t.Error(err)
			}
			for _, p := range Sample(problems, 40, 1, func(Problem) bool { return true }) {
				checkReadsBack(t, p)
			}
		}
	}
}

func FuzzParse(f *testing.F) {
	f.Add(`--conv --dt=u8:s8:f32 --attr-scales=wei:per_oc --attr-post-ops=sum:2+add:f32:3 g2ic4oc4ih5kh3dh1_n"x"`)
	f.Add("--matmul --strides=4x1:: --attr-zero-points=wei:3:u4:2x1 2x4:4x3")
	f.Add("--lrn --alg=WITHIN, ic3id2ls3k1.5 --rnn --l=2 sic3 --deconv ic1oc1iw2ow9kw1")
	f.Fuzz(func(t *testing.T, line string) {
		if strings.Contains(line, "batch") {
			t.Skip("would read files")
		}
		problems, _ := Parse(line)
		for _, p := range problems[:min(len(problems), 5)] {
			checkReadsBack(t, p)
		}
	})
}
