package wire

import (
	"io"
	"sync"
)

// Splice copies both ways until either ends, and closes both.
func Splice(a, b io.ReadWriteCloser) {
	var copying sync.WaitGroup
	for _, way := range [][2]io.ReadWriteCloser{{a, b}, {b, a}} {
		copying.Go(func() {
			_, _ = io.Copy(way[0], way[1]) // each end sees for itself that the other is lost
			_, _ = a.Close(), b.Close()
		})
	}
	copying.Wait()
}
