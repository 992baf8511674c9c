package main

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"
	"unicode"
)

var token = regexp.MustCompile(`"(?:\\.|[^"\\])*"|//.*|/\*(?s:.*?)\*/|\w+|\S`)

// tokenize splits OpenCL C, and drops its comments.
func tokenize(source string) []string {
	isComment := func(t string) bool { return strings.HasPrefix(t, "//") || strings.HasPrefix(t, "/*") }
	return slices.DeleteFunc(token.FindAllString(source, -1), isComment)
}

// numbered replaces each word by the order of its first use.
func numbered(tokens []string) []string {
	numbers, result := map[string]int{}, slices.Clone(tokens)
	for i, t := range tokens {
		if t[0] != '_' && !unicode.IsLetter(rune(t[0])) {
			continue
		}
		if numbers[t] == 0 {
			numbers[t] = len(numbers) + 1
		}
		result[i] = fmt.Sprint("w", numbers[t])
	}
	return result
}

func files(record fs.FS) (map[string]bool, error) {
	found := map[string]bool{}
	return found, fs.WalkDir(record, ".", func(name string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() && only.MatchString(path.Dir(name)) {
			found[name] = true
		}
		return err
	})
}

// compare lists the problems whose code differs, and fails if there are any. Files are named by their contents. Machine
// code must be the same to the byte. OpenCL C may differ in its comments, and in the renamed words that are listed.
func compare(w io.Writer, before, after fs.FS) error {
	old, err := files(before)
	current, alsoErr := files(after)
	if err := errors.Join(err, alsoErr); err != nil {
		return err
	}
	changed, renamed := map[string]bool{}, map[string]bool{}
	all := maps.Clone(old)
	maps.Copy(all, current)
	for name := range all {
		if !old[name] || !current[name] {
			changed[path.Dir(name)] = true
		} else if path.Ext(name) == ".cl" {
			if err := noteRenamings(renamed, before, after, name); err != nil {
				return err
			}
		}
	}
	for _, words := range slices.Sorted(maps.Keys(renamed)) {
		fmt.Fprintln(w, "renamed:", words)
	}
	for _, problem := range slices.Sorted(maps.Keys(changed)) {
		fmt.Fprintln(w, "changed:", problem)
	}
	if len(changed) > 0 || len(all) == 0 {
		return fmt.Errorf("the code of %d problems changed, in %d kernels before and %d after", len(changed), len(old), len(current))
	}
	fmt.Fprintf(w, "all %d kernels are the same\n", len(all))
	return nil
}

func noteRenamings(renamed map[string]bool, before, after fs.FS, name string) error {
	old, err := fs.ReadFile(before, name)
	current, alsoErr := fs.ReadFile(after, name)
	if err := errors.Join(err, alsoErr); err != nil || string(old) == string(current) {
		return err
	}
	words := tokenize(string(current))
	for i, word := range tokenize(string(old)) {
		if word != words[i] {
			renamed[word+" to "+words[i]] = true
		}
	}
	return nil
}
