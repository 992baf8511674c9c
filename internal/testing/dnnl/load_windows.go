package dnnl

import "errors"

func load(string) (uintptr, error) { return 0, errors.ErrUnsupported }
