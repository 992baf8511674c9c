package api_test

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

var (
	link      = regexp.MustCompile(`\]\(([^)#:]*)(?:#([^)]*))?\)`)
	heading   = regexp.MustCompile(`(?m)^#+ (.*)$`)
	notInSlug = regexp.MustCompile(`[^\w -]`)
)

func anchors(page string) (slugs []string) {
	for _, match := range heading.FindAllStringSubmatch(read(page), -1) {
		slugs = append(slugs, strings.ReplaceAll(notInSlug.ReplaceAllString(strings.ToLower(match[1]), ""), " ", "-"))
	}
	return slugs
}

func TestLinksLeadSomewhere(t *testing.T) {
	for _, page := range pages() {
		for _, match := range link.FindAllStringSubmatch(goSnippet.ReplaceAllString(read(page), ""), -1) {
			target := page
			if match[1] != "" {
				target = filepath.Join(filepath.Dir(page), match[1])
			}
			if _, err := os.Stat(target); err != nil || match[2] != "" && !slices.Contains(anchors(target), match[2]) {
				t.Errorf("%s: the link [%s is broken", page, match[0])
			}
		}
	}
}
