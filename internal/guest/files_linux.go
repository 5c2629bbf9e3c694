package guest

import (
	"io"
	"os"
	"syscall"
)

// appendFile has the kernel copy. Between file systems, io.Copy would go through a buffer.
func appendFile(out *os.File, path string) error {
	body, err := os.Open(path)
	if err != nil {
		return err
	}
	defer body.Close()
	for {
		n, err := syscall.Sendfile(int(out.Fd()), int(body.Fd()), nil, 1<<30)
		if err != nil {
			_, err = io.Copy(out, body)
		}
		if n <= 0 {
			return err
		}
	}
}
