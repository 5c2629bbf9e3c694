package hub

import (
	"fmt"
	"slices"
	"sync"

	"github.com/hutch/hutch/internal/hint"
	"github.com/hutch/hutch/internal/store"
)

// room bounds the number of lasting sandboxes.
type room struct {
	sync.Mutex
	// making counts the requests that are making one, by the key of its folder.
	making map[string]int
}

// Reserve keeps a place for a sandbox while it is made, or refuses if the server has as many as it may.
func (h *Hub) Reserve(name string) (release func(), err error) {
	h.room.Lock()
	defer h.room.Unlock()
	folder := h.Host.Store.Folder(name)
	if h.room.making[folder.Key()] == 0 && !folder.IsLasting() {
		if err := h.checkRoom(); err != nil {
			return nil, err
		}
	}
	h.room.making[folder.Key()]++
	return func() {
		h.room.Lock()
		defer h.room.Unlock()
		if h.room.making[folder.Key()]--; h.room.making[folder.Key()] == 0 {
			delete(h.room.making, folder.Key())
		}
	}, nil
}

func (h *Hub) checkRoom() error {
	folders, most := h.Host.Store.Folders(), h.Rules().Quota.Sandboxes
	if len(folders)+len(h.room.making) < most {
		return nil // without reading a record
	}
	// Ended runs have folders too.
	folders = slices.DeleteFunc(folders, func(f store.Folder) bool { return h.room.making[f.Key()] > 0 || !f.IsLasting() })
	if count := len(folders) + len(h.room.making); count >= most && h.Member != "" {
		return hint.Because(hint.Busy, fmt.Errorf("you have %d sandboxes, and your quota is %d", count, most), "remove some, or ask an admin for more")
	} else if count >= most {
		return hint.Because(hint.Busy, fmt.Errorf("this server has %d sandboxes, which is its limit", count), "remove some, or start hutchd with a higher --max-sandboxes")
	}
	return nil
}
