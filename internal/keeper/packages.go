package keeper

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/hutch/hutch/internal/fileinfo"
	"github.com/hutch/hutch/internal/policy"
)

// packageFolders hold programs that were built for one system.
var packageFolders = []string{"node_modules", ".venv"}

// madeInside is the suffix of a file that says which folder of the project's a sandbox on this image has made.
const madeInside = ".made-inside"

func (p *plan) ownPackages(name string) string { return filepath.Join("packages", p.imageKey(), name) }

// folderID tells a folder from a later one of the same name. It is "" if there is none.
func folderID(path string) (id string, born time.Time) {
	info, err := fileinfo.Lstat(path)
	if err != nil || !info.Mode.IsDir() {
		return "", born
	}
	born = fileinfo.Born(path)
	return fmt.Sprint(info.ID.Inode, born.Unix(), born.Nanosecond()), born
}

// addPrivatePackages gives an image its own version of each folder of packages that the host has made.
// One that is missing cannot be mounted, since that would put a mount point in the project.
func (p *plan) addPrivatePackages() {
	for _, name := range packageFolders {
		path, own := filepath.Join(p.project, name), filepath.Join(p.ownDir, p.ownPackages(name))
		if p.project == "" || slices.Contains(p.view.granted, path) {
			continue
		}
		id, _ := folderID(path)
		if id == "" && p.mode == policy.Live {
			p.missingPackages = append(p.missingPackages, name)
		}
		if made, _ := os.ReadFile(own + madeInside); id == "" || id == string(made) {
			continue
		}
		if _, err := os.Lstat(own); err != nil && p.serves == nil {
			p.notices = append(p.notices, fmt.Sprintf("%s starts empty in this image, since yours may be built for another system: install there, or share yours with --rw %[1]s", name))
		}
		p.addOwnFolder(p.ownPackages(name), path, "private, since the host's may be built for another system")
	}
}

// notePackages keeps what a command has installed from being hidden at the next start. fileClock is that of the command's start.
func (p *plan) notePackages(fileClock int64) {
	for _, name := range p.missingPackages {
		own := filepath.Join(p.ownDir, p.ownPackages(name))
		if id, born := folderID(filepath.Join(p.project, name)); id != "" && born.UnixNano() >= fileClock && os.MkdirAll(filepath.Dir(own), 0o700) == nil {
			_ = os.WriteFile(own+madeInside, []byte(id), 0o600) // or else it is installed again
		}
	}
}
