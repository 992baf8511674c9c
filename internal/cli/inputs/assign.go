package inputs

import (
	"os"
	"strings"

	"github.com/godnn/godnn/internal/base/errs"
)

// Assign maps input names to values, given arguments of the form NAME=VALUE. Names and values may both hold '=':
// the longest name that fits is taken. Where there is only one name, "NAME=" may be left out.
func Assign(args, names []string) (map[string]string, error) {
	values := make(map[string]string, len(args))
	for _, arg := range args {
		name, value := "", arg
		for _, candidate := range names {
			if rest, ok := strings.CutPrefix(arg, candidate+"="); ok && len(candidate) > len(name) {
				name, value = candidate, rest
			}
		}
		if name == "" {
			if len(names) != 1 || isMisnamed(arg) {
				return nil, errs.Invalid("%q must start with NAME=, where NAME is one of the inputs %q", arg, names)
			}
			name = names[0]
		}
		if _, seen := values[name]; seen {
			return nil, errs.Invalid("the input %q is given twice", name)
		}
		values[name] = value
	}
	return values, nil
}

// isMisnamed tells NAME=VALUE with a wrong name from a bare path that holds '='.
func isMisnamed(arg string) bool {
	_, err := os.Stat(arg)
	return err != nil && strings.Contains(arg, "=")
}
