package otelnats

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mayfly-go/nats"
	"github.com/mayfly-go/nats/internal/testutil"
	"github.com/mayfly-go/nats/natstest"
)

func TestMatchesTemplate(t *testing.T) {
	for _, c := range []struct {
		template, subject string
		expected          bool
	}{
		{"a", "a", true}, {"a", "b", false}, {"a", "a.b", false}, {"a.b", "a", false},
		{"a.*", "a.b", true}, {"a.*", "a.*", true}, {"a.*", "a.b.c", false}, {"a.*", "a.>", false},
		{"a.>", "a.b.c", true}, {"a.>", "a.>", true}, {"a.>", "a", false}, {"a.b", "a.*", false},
	} {
		assert.Equal(t, c.expected, matchesTemplate(c.template, c.subject), "%s over %s", c.template, c.subject)
	}
}

func TestWithSubjectsBoundsSpanNameAndSeriesCardinality(t *testing.T) {
	tel := newTelemetry(t, WithSubjects("users.*"))
	nc := natstest.Connect(t, tel.option, nats.CustomInboxPrefix("mine"))
	noopHandler := func(*nats.Msg) {}
	testutil.Must(nc.Subscribe("orders.>", noopHandler))
	for i := range 20 {
		user, inbox := fmt.Sprint("users.", i), nc.NewInbox()
		testutil.Must(nc.Subscribe(user, noopHandler))
		testutil.Must(nc.Subscribe(inbox, noopHandler))
		for _, subject := range []string{user, inbox, nats.NewInbox(), fmt.Sprint("orders.", i)} {
			require.NoError(t, nc.Publish(subject, nil))
		}
	}
	require.NoError(t, nc.Drain())

	names := map[string]int{}
	for _, span := range tel.spans.GetSpans() {
		names[span.Name]++
	}
	assert.Equal(t, map[string]int{
		"publish": 60, "publish users.*": 20, "process": 20, "process users.*": 20, "process orders.>": 20,
	}, names)

	metrics := tel.collect()
	for name, expected := range map[string][]float64{
		"messaging.client.sent.messages":      {20, 20, 40},
		"messaging.client.operation.duration": {20, 20, 40},
		"messaging.client.consumed.messages":  {20, 20, 20},
		"messaging.process.duration":          {20, 20, 20},
	} {
		var actual []float64
		for _, p := range metrics[name] {
			actual = append(actual, p.value)
		}
		assert.ElementsMatch(t, expected, actual, name)
	}
}
