package jit

import "golang.org/x/sys/unix"

// populate makes a mapping resident at once, which is cheaper than a fault for each page.
const populate = unix.MAP_POPULATE
