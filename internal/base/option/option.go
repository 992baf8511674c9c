// Package option applies the functional options of the public packages.
package option

import "github.com/godnn/godnn/internal/base/errs"

// Apply calls each option on the settings, and refuses one that is nil.
func Apply[S any, O ~func(*S)](settings *S, options []O) error {
	for i, option := range options {
		if option == nil {
			return errs.Invalid("option %d is nil", i)
		}
		option(settings)
	}
	return nil
}
