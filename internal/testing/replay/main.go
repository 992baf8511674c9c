// Command replay writes down the code that godnn generates for the conformance cases and the built-in networks, and
// compares two such records. A refactoring shows with it that no kernel changed: see .ci/same-code.
//
//	replay record DIR
//	replay compare BEFORE AFTER
//
// Both keep to the folders, such as avx2/convolution/winograd, that the regular expression in $ONLY matches.
package main

import (
	"log"
	"os"
	"regexp"
)

var only = regexp.MustCompile(os.Getenv("ONLY"))

func main() {
	var err error
	switch args := os.Args[1:]; {
	case len(args) == 2 && args[0] == "record":
		err = record(args[1])
	case len(args) == 3 && args[0] == "compare":
		err = compare(os.Stdout, os.DirFS(args[1]), os.DirFS(args[2]))
	default:
		log.Fatal("usage: replay record DIR | replay compare BEFORE AFTER")
	}
	if err != nil {
		log.Fatal(err)
	}
}
