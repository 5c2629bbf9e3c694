package image

import (
	"embed"
	"io/fs"
)

//go:embed recipe
var recipe embed.FS

// defaultRecipe returns the folder that the image named default is built from.
func defaultRecipe() fs.FS {
	folder, _ := fs.Sub(recipe, "recipe") // it fails only for a name that is no path
	return folder
}
