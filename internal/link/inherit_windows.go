package link

import (
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/windows"
)

// Inherited returns the Transport that this process was started with: its stdin and stdout.
func Inherited() (Transport, error) {
	for _, file := range []*os.File{os.Stdin, os.Stdout} {
		// A command that held either could speak for the guest.
		if err := windows.SetHandleInformation(windows.Handle(file.Fd()), windows.HANDLE_FLAG_INHERIT, 0); err != nil {
			return Transport{}, fmt.Errorf("open the link: %w", err)
		}
	}
	return FromPipes(os.Stdin, os.Stdout), nil
}

// FromPipes makes a Transport that owns two pipes.
func FromPipes(from, to *os.File) Transport { return Transport{Stream: pipes{from, to}} }

type pipes struct{ from, to *os.File }

func (p pipes) Read(into []byte) (int, error)  { return p.from.Read(into) }
func (p pipes) Write(data []byte) (int, error) { return p.to.Write(data) }
func (p pipes) Close() error                   { return errors.Join(p.to.Close(), p.from.Close()) }
