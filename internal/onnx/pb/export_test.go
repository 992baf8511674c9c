package pb

// MapFile lets a test stand in for a file system that cannot map.
var MapFile = &mapFile
