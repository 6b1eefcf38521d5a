package jetstream

import (
	"testing"

	"github.com/stretchr/testify/require"
)

// parsePlainAck may reject anything, but must agree with encoding/json on
// whatever it accepts.
func FuzzParsePubAck(f *testing.F) {
	for _, seed := range []string{
		`{"stream":"S","seq":1}`, `{"stream":"S","domain":"hub","seq":12}`, `{"stream":"S","seq":1,"duplicate":true}`,
		`{"stream":"a\"b","seq":1}`, `{"stream":"","seq":1}`, `{"stream":"S","seq":01}`, `{"stream":"S","seq":}`,
		`{"stream":"S","seq":18446744073709551616}`, `{"error":{"code":400,"err_code":10071},"stream":"S","seq":0}`,
	} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, body []byte) {
		actual, actualErr := parsePubAck(body, &PubAck{Stream: "S"})
		expected, expectedErr := decodePubAck(body)
		require.Equal(t, expectedErr, actualErr)
		require.Equal(t, expected, actual)
	})
}

func TestPlainAckAllocatesNothing(t *testing.T) {
	body, previous := []byte(`{"stream":"ORDERS","domain":"hub","seq":12}`), &PubAck{Stream: "ORDERS", Domain: "hub"}
	require.Zero(t, testing.AllocsPerRun(100, func() { _, _ = parsePubAck(body, previous) }))
}

func BenchmarkParsePubAck(b *testing.B) {
	body, previous := []byte(`{"stream":"ORDERS","seq":1234567}`), &PubAck{Stream: "ORDERS"}
	b.Run("plain", func(b *testing.B) {
		for b.Loop() {
			_, _ = parsePubAck(body, previous)
		}
	})
	b.Run("json", func(b *testing.B) {
		for b.Loop() {
			_, _ = decodePubAck(body)
		}
	})
}
