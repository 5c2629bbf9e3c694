// Package images holds the recipes of the images that hutch can build by itself.
package images

import (
	"embed"
	"io/fs"
)

//go:embed default
var recipes embed.FS

// Default returns the folder that the image named default is built from.
func Default() fs.FS {
	folder, _ := fs.Sub(recipes, "default") // it fails only for a name that is no path
	return folder
}
