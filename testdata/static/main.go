// Command static opens a model with nothing but package onnx.
package main

import (
	"fmt"
	"os"

	"github.com/godnn/godnn/onnx"
)

func main() {
	_, err := onnx.Open(os.Args[1])
	fmt.Println(err)
}
