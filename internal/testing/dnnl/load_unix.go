//go:build unix

package dnnl

import "github.com/ebitengine/purego"

func load(path string) (uintptr, error) { return purego.Dlopen(path, purego.RTLD_NOW) }
