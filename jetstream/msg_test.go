package jetstream

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/mayfly-go/nats/jetstream/internal/consume"
)

func TestMetadataOfEachAckSubjectForm(t *testing.T) {
	for subject, domain := range map[string]string{
		"$JS.ACK.S.c.2.3.4.5.6":                "",
		"$JS.ACK._.hash.S.c.2.3.4.5.6":         "",
		"$JS.ACK.hub.hash.S.c.2.3.4.5.6.extra": "hub",
	} {
		actual, err := (&msg{Content: consume.Content{Reply: subject}}).Metadata()
		require.NoError(t, err, subject)
		require.Equal(t, &MsgMetadata{SequencePair{4, 3}, 2, 6, time.Unix(0, 5), "S", "c", domain}, actual)
	}
	for _, subject := range []string{
		"", "_INBOX.x", "$JS.ACK.S.c.2.3.4.5", "$JS.ACK.S.c.2.3.4.5.6.7", "$JS.ACK.S.c.2.-3.4.5.6", "$JS.ACK.S.c.2..4.5.6",
		"$JS.ACK.S.c.2.3x.4.5.6", "$JS.ACK.S.c.2.18446744073709551616.4.5.6",
	} {
		_, err := (&msg{Content: consume.Content{Reply: subject}}).Metadata()
		require.Equal(t, ErrNotJSMessage, err, subject)
	}
}

func FuzzParseMetadata(f *testing.F) {
	f.Add("$JS.ACK.S.c.2.3.4.5.6")
	f.Add("$JS.ACK.hub.hash.S.c.2.3.4.5.6.extra")
	f.Fuzz(func(t *testing.T, subject string) {
		first, ok := parseMetadata(subject)
		if !ok {
			return
		}
		require.Contains(t, subject, "."+first.Stream+"."+first.Consumer+".")
		second, ok := parseMetadata(fmt.Sprintf("$JS.ACK.%s.hash.%s.%s.%d.%d.%d.%d.%d", first.Domain, first.Stream, first.Consumer,
			first.NumDelivered, first.Sequence.Stream, first.Sequence.Consumer, uint64(first.Timestamp.UnixNano()), first.NumPending))
		require.True(t, ok)
		require.Equal(t, first, second)
	})
}
