package main

import (
	"math/rand/v2"
	"strconv"
	"testing"

	natsgo "github.com/nats-io/nats.go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mayfly-go/nats"
	"github.com/mayfly-go/nats/internal/testutil"
	"github.com/mayfly-go/nats/natstest"
)

// testMsg is a message of either library.
type testMsg struct {
	subject, reply string
	header         map[string][]string
	data           string
}

func (l testMsg) toNatsgo() *natsgo.Msg {
	return &natsgo.Msg{Subject: l.subject, Reply: l.reply, Header: l.header, Data: []byte(l.data)}
}

func (l testMsg) toMayfly() *nats.Msg {
	return &nats.Msg{Subject: l.subject, Reply: l.reply, Header: l.header, Data: []byte(l.data)}
}

func fromNatsgo(m *natsgo.Msg) testMsg { return testMsg{m.Subject, m.Reply, m.Header, string(m.Data)} }
func fromMayfly(m *nats.Msg) testMsg   { return testMsg{m.Subject, m.Reply, m.Header, string(m.Data)} }

var testHeader = map[string][]string{
	"Trace-Id":   {"abc123"},
	"lower-case": {"kept as it is"},
	"Repeated":   {"first", "second"},
	"Colons":     {"a: b:c"},
	"Empty":      {""},
}

func newTestMsgs() []testMsg {
	all := []testMsg{
		{subject: "mail.reply", reply: "answer.here", data: "hello"},
		{subject: "mail.größe.大", data: "PING\r\nMSG a 1 0\r\n\r\n"},
		{subject: "mail.headers", header: testHeader},
		{subject: "mail.all", reply: "answer.here", header: testHeader, data: "NATS/1.0 503\r\n\r\n"},
	}
	random := rand.NewChaCha8([32]byte{})
	for _, size := range []int{0, 1, 16, 61, 128, 256, 777, kiB, 4099, 16 * kiB, 100_003, miB} {
		data := make([]byte, size)
		_, _ = random.Read(data) // never fails
		all = append(all, testMsg{subject: "mail." + strconv.Itoa(size), data: string(data)})
	}
	return all
}

func connectBoth(t *testing.T) (*natsgo.Conn, *nats.Conn) {
	t.Helper()
	s := natstest.Run(t)
	natsgoConn, err := natsgo.Connect(s.URL())
	require.NoError(t, err)
	t.Cleanup(natsgoConn.Close)
	return natsgoConn, s.Connect(t)
}

func TestPublishFromMayflyToNatsgo(t *testing.T) {
	natsgoConn, mayflyConn := connectBoth(t)
	sub, err := natsgoConn.SubscribeSync("mail.>")
	require.NoError(t, err)
	require.NoError(t, natsgoConn.Flush())
	for _, expected := range newTestMsgs() {
		require.NoError(t, mayflyConn.PublishMsg(expected.toMayfly()))
		m, err := sub.NextMsg(testutil.Timeout)
		require.NoError(t, err)
		assert.Equal(t, expected, fromNatsgo(m))
	}
}

func TestPublishFromNatsgoToMayfly(t *testing.T) {
	natsgoConn, mayflyConn := connectBoth(t)
	sub, err := mayflyConn.SubscribeSync("mail.>")
	require.NoError(t, err)
	require.NoError(t, mayflyConn.Flush())
	for _, expected := range newTestMsgs() {
		require.NoError(t, natsgoConn.PublishMsg(expected.toNatsgo()))
		m, err := sub.NextMsg(testutil.Timeout)
		require.NoError(t, err)
		assert.Equal(t, expected, fromMayfly(m))
	}
}

func TestRequestBetweenLibraries(t *testing.T) {
	natsgoConn, mayflyConn := connectBoth(t)
	_, err := natsgoConn.Subscribe("ask.natsgo", func(m *natsgo.Msg) {
		assert.NoError(t, m.RespondMsg(&natsgo.Msg{Header: m.Header, Data: append(m.Data, " from nats.go"...)}))
	})
	require.NoError(t, err)
	_, err = mayflyConn.Subscribe("ask.mayfly", func(m *nats.Msg) {
		assert.NoError(t, m.RespondMsg(&nats.Msg{Header: m.Header, Data: append(m.Data, " from Mayfly"...)}))
	})
	require.NoError(t, err)
	require.NoError(t, natsgoConn.Flush())
	require.NoError(t, mayflyConn.Flush())

	for _, header := range []map[string][]string{nil, testHeader} {
		mayflyReply, err := mayflyConn.RequestMsg(testMsg{subject: "ask.natsgo", header: header, data: "hello"}.toMayfly(), testutil.Timeout)
		require.NoError(t, err)
		assert.Equal(t, testMsg{subject: mayflyReply.Subject, header: header, data: "hello from nats.go"}, fromMayfly(mayflyReply))

		natsgoReply, err := natsgoConn.RequestMsg(testMsg{subject: "ask.mayfly", header: header, data: "hello"}.toNatsgo(), testutil.Timeout)
		require.NoError(t, err)
		assert.Equal(t, testMsg{subject: natsgoReply.Subject, header: header, data: "hello from Mayfly"}, fromNatsgo(natsgoReply))
	}
}
