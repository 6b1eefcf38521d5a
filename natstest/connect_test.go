package natstest_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mayfly-go/nats"
	"github.com/mayfly-go/nats/internal/testutil"
	"github.com/mayfly-go/nats/natstest"
)

func TestConnectClosesOnTestCleanup(t *testing.T) {
	for name, connect := range map[string]func(testing.TB, ...nats.Option) *nats.Conn{
		"in process":  natstest.Connect,
		"to a server": natstest.Run(t).Connect,
	} {
		var nc *nats.Conn
		t.Run(name, func(t *testing.T) {
			nc = connect(t, nats.Name("billing"))
			assert.Equal(t, "billing", nc.Opts.Name)
			_, err := nc.Subscribe("echo", func(m *nats.Msg) { assert.NoError(t, m.Respond(m.Data)) })
			require.NoError(t, err)
			reply, err := nc.Request("echo", []byte("hello"), testutil.Timeout)
			require.NoError(t, err)
			assert.Equal(t, "hello", string(reply.Data))
		})
		if nc != nil {
			assert.True(t, nc.IsClosed(), name)
		}
	}
}
