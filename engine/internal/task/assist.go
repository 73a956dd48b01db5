package task

import (
	"encoding/json"
	"io"
	"net"

	"github.com/millrace-sync/millrace/engine/internal/bulk"
	"github.com/millrace-sync/millrace/engine/internal/crew"
	"github.com/millrace-sync/millrace/engine/internal/link"
	"github.com/millrace-sync/millrace/engine/internal/verify"
	"github.com/millrace-sync/millrace/engine/internal/wire"
)

// assist joins the process that has asked for this one. It returns only for a deputy, which goes on to run its share of the job.
func (c *child) assist() {
	conn, err := net.Dial("tcp", c.Post.Socket)
	if err == nil {
		_, err = io.WriteString(conn, c.Post.Ticket)
	}
	if err != nil {
		c.end(Ending{Error: "join the run: " + err.Error()})
	}
	c.owner = wire.Accepted(conn, "the run's owner", c.Post.Patience)
	// Whatever it says must wait for the stream.
	c.boss = &outlet{}
	c.boss.mu.Lock()
	c.owner.HandleStreams(eventStream, func(s *wire.Stream) {
		c.boss.to = s
		c.boss.mu.Unlock()
		c.listen(json.NewDecoder(s))
	})
	go func() { <-c.owner.Context().Done(); c.sayTo(c.parent, Event{End: &Ending{}}) }()
	if c.Post.Role == Deputy {
		c.owner.Serve()
		gate, err := crew.BorrowGate(c.ctx, c.owner)
		if err != nil {
			c.end(Ending{Error: err.Error(), Lost: true})
		}
		c.options.Throttle, c.options.Board = gate, crew.NewBoard(c.mine, c.owner)
		return
	}
	switch {
	case c.Post.Role == Link:
		go link.Serve(c.owner)
	case c.Kind == Run:
		bulk.Help(c.owner, c.Spec, c.options)
		c.owner.Serve()
	default:
		verify.Help(c.owner, c.Spec, c.verifyOptions())
		c.owner.Serve()
	}
	c.report(func() Figures { return Figures{} })
	c.watchMemory()
	select {}
}
