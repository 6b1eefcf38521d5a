package jetstream_test

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/stretchr/testify/require"

	"github.com/mayfly-go/nats"
	"github.com/mayfly-go/nats/internal/testutil"
	"github.com/mayfly-go/nats/jetstream"
	"github.com/mayfly-go/nats/natstest"
)

// versionedFeature is a call that needs a nats-server version.
type versionedFeature struct {
	version string
	call    func(context.Context, jetstream.JetStream) error
}

func listVersionedFeatures() map[string]versionedFeature {
	create := func(version string, cfg jetstream.StreamConfig) versionedFeature {
		return versionedFeature{version, func(ctx context.Context, js jetstream.JetStream) error {
			cfg.Name = "S"
			return testutil.ErrorOf(js.CreateStream(ctx, cfg))
		}}
	}
	publish := func(version string, opts ...jetstream.PublishOpt) versionedFeature {
		return versionedFeature{version, func(ctx context.Context, js jetstream.JetStream) error {
			return testutil.ErrorOf(js.Publish(ctx, "jobs.a", nil, append(opts, jetstream.WithRetryAttempts(0))...))
		}}
	}
	return map[string]versionedFeature{
		"AllowMsgTTL":            create("2.11", jetstream.StreamConfig{AllowMsgTTL: true}),
		"SubjectDeleteMarkerTTL": create("2.11", jetstream.StreamConfig{SubjectDeleteMarkerTTL: time.Minute}),
		"AllowAtomicPublish":     create("2.12", jetstream.StreamConfig{AllowAtomicPublish: true}),
		"AllowMsgCounter":        create("2.12", jetstream.StreamConfig{AllowMsgCounter: true}),
		"AllowMsgSchedules":      create("2.12", jetstream.StreamConfig{AllowMsgSchedules: true}),
		"PersistMode":            create("2.12", jetstream.StreamConfig{PersistMode: jetstream.AsyncPersistMode}),
		"AllowBatchPublish":      create("2.14", jetstream.StreamConfig{AllowBatchPublish: true}),
		"StreamSource.Consumer": create("2.14", jetstream.StreamConfig{
			Mirror: &jetstream.StreamSource{Name: "JOBS", Consumer: &jetstream.StreamConsumerSource{Name: "c", DeliverSubject: "d"}},
		}),
		jetstream.ExpectedLastSubjSeqSubjHeader: publish("2.11", jetstream.WithExpectLastSequenceForSubject(0, "jobs.b")),
		"@at":                                   publish("2.12", jetstream.WithScheduleAt(time.Now())),
		"@every":                                publish("2.14", jetstream.WithScheduleEvery(time.Hour)),
		jetstream.MsgTTLHeader: {"2.11", func(_ context.Context, js jetstream.JetStream) error {
			defer js.CleanupPublisher()
			return testutil.ErrorOf(js.PublishAsync("jobs.a", nil, jetstream.WithMsgTTL(time.Hour)))
		}},
		"PublishAtomic": {"2.12", func(ctx context.Context, js jetstream.JetStream) error {
			return testutil.ErrorOf(js.PublishAtomic(ctx, nats.NewMsg("jobs.a")))
		}},
	}
}

func requireTooOld(t *testing.T, err error, feature, version string) {
	t.Helper()
	require.ErrorIs(t, err, jetstream.ErrServerTooOld, feature)
	require.ErrorContains(t, err, feature)
	require.ErrorContains(t, err, "nats-server "+version)
}

func TestFeaturesNeedServerVersion(t *testing.T) {
	f := setup(t)
	for name, feature := range listVersionedFeatures() {
		if err := feature.call(f.ctx, f.js); testutil.IsServerOlderThan(feature.version) {
			requireTooOld(t, err, name, feature.version)
			require.Equal(t, jetstream.ErrStreamNotFound, testutil.ErrorOf(f.js.Stream(f.ctx, "S")))
		} else {
			require.NotErrorIs(t, err, jetstream.ErrServerTooOld, name)
			_ = f.js.DeleteStream(f.ctx, "S") // Only some features create it.
		}
	}
}

func TestFeaturesNeedVersionOfRemoteServer(t *testing.T) {
	f := setup(t)
	must(f.nc.Subscribe("$JS.old.API.INFO", func(m *nats.Msg) { _ = m.Respond([]byte(`{"api":{"total":1}}`)) }))
	js := must(jetstream.NewWithDomain(f.nc, "old"))
	for name, feature := range listVersionedFeatures() {
		requireTooOld(t, feature.call(f.ctx, js), name, feature.version)
	}
}

func TestCreateStreamWithSettingIgnoredByLeader(t *testing.T) {
	f := setup(t)
	// Nothing answers old.INFO, so only this response shows the server's version.
	must(f.nc.Subscribe("old.STREAM.>", func(m *nats.Msg) { _ = m.Respond([]byte(`{"config":{"name":"S","metadata":{"_nats.level":"1"}}}`)) }))
	js := must(jetstream.NewWithAPIPrefix(f.nc, "old"))
	must(js.CreateStream(f.ctx, jetstream.StreamConfig{Name: "S", AllowMsgTTL: true}))
	requireTooOld(t, testutil.ErrorOf(js.UpdateStream(f.ctx, jetstream.StreamConfig{Name: "S", AllowAtomicPublish: true})), "AllowAtomicPublish", "2.12")

	transform := jetstream.SubjectTransformConfig{Source: "a", Destination: "b"}
	for expected, cfg := range map[error]jetstream.StreamConfig{
		jetstream.ErrStreamSubjectTransformNotSupported:             {SubjectTransform: &transform},
		jetstream.ErrStreamSourceNotSupported:                       {Sources: []*jetstream.StreamSource{{Name: "O"}}},
		jetstream.ErrStreamSourceSubjectTransformNotSupported:       {Mirror: &jetstream.StreamSource{Name: "O", SubjectTransforms: []jetstream.SubjectTransformConfig{transform}}},
		jetstream.ErrStreamSourceMultipleFilterSubjectsNotSupported: {Mirror: &jetstream.StreamSource{Name: "O", SubjectTransforms: []jetstream.SubjectTransformConfig{transform, transform}}},
	} {
		cfg.Name = "S"
		require.ErrorIs(t, testutil.ErrorOf(js.CreateStream(f.ctx, cfg)), expected)
	}
}

func TestUpdateStreamKeepsSourceConsumer(t *testing.T) {
	testutil.SkipIfServerOlderThan(t, "2.14")
	f := setup(t)
	f.callRawAPI("STREAM.CREATE.S", `{"name":"S","sources":[{"name":"JOBS","consumer":{"name":"c","deliver_subject":"d"}}]}`)
	cfg := must(f.js.Stream(f.ctx, "S")).CachedInfo().Config
	cfg.MaxMsgs = 7
	updated := must(f.js.UpdateStream(f.ctx, cfg)).CachedInfo().Config
	require.Equal(t, &jetstream.StreamConsumerSource{Name: "c", DeliverSubject: "d"}, updated.Sources[0].Consumer)
	require.EqualValues(t, 7, updated.MaxMsgs)
}

func TestUpdateStreamKeepsUnknownFields(t *testing.T) {
	f := setup(t)
	must(f.nc.Subscribe("new.>", func(m *nats.Msg) {
		_ = m.Respond([]byte(`{"config":{"name":"S","description":"cleared","unknown":18446744073709551615,
			"placement":{"cluster":"c","unknown":"placement"},"republish":{"dest":"d","unknown":"removed with its parent"},
			"sources":[{"name":"A","filter_subject":"1","unknown":"a1"},{"name":"A","filter_subject":"2","unknown":"a2"},
				{"name":"B","external":{"api":"p","unknown":"external"}},{"name":"C","unknown":"removed with its parent"}]}}`))
	}))
	var request string
	js := must(jetstream.NewWithAPIPrefix(f.nc, "new", jetstream.WithClientTrace(&jetstream.ClientTrace{
		RequestSent: func(_ string, payload []byte) { request = string(payload) },
	})))
	must(js.UpdateStream(f.ctx, jetstream.StreamConfig{
		Name: "S", FirstSeq: 1<<63 + 1, Placement: &jetstream.Placement{Cluster: "other"},
		Sources: []*jetstream.StreamSource{
			{Name: "B", FilterSubject: "new", External: &jetstream.ExternalStream{APIPrefix: "p"}}, {Name: "A", FilterSubject: "2"}, {Name: "D"},
		},
	}))
	for _, expected := range []string{
		`"unknown":18446744073709551615`, `"first_seq":9223372036854775809`, `"placement":{"cluster":"other","unknown":"placement"}`,
		`{"api":"p","deliver":"","unknown":"external"}`, `{"filter_subject":"2","name":"A","unknown":"a2"},{"name":"D"}]`,
	} {
		require.Contains(t, request, expected)
	}
	require.NotRegexp(t, "cleared|removed|a1", request)
}

// updateWithoutInfo creates and then updates a stream and a consumer.
func updateWithoutInfo(c *client, js jetstream.JetStream) {
	for _, description := range []string{"created", "updated"} {
		stream := must(js.CreateOrUpdateStream(c.ctx, jetstream.StreamConfig{Name: "S", Description: description}))
		require.Equal(c.t, description, stream.CachedInfo().Config.Description)
		consumer := must(stream.CreateOrUpdateConsumer(c.ctx, jetstream.ConsumerConfig{Durable: "c", Description: description}))
		require.Equal(c.t, description, consumer.CachedInfo().Config.Description)
	}
}

func TestUpdateWithoutInfoPermission(t *testing.T) {
	t.Parallel()
	for _, domain := range []string{"", "hub"} {
		s := natstest.Run(t, natstest.JetStream(), func(o *server.Options) {
			o.JetStreamDomain = domain
			o.Users = []*server.User{{Username: "u", Password: "p", Permissions: &server.Permissions{
				Publish: &server.SubjectPermission{Deny: []string{"$JS.API.INFO", "$JS.API.*.INFO.>", "$KV.>"}},
			}}}
		})
		c := connect(t, s.URL(), nats.UserInfo("u", "p"))
		js := c.js
		if domain != "" {
			js = must(jetstream.NewWithDomain(c.nc, domain))
		}
		updateWithoutInfo(c, js)
		require.ErrorIs(t, testutil.ErrorOf(js.Stream(c.ctx, "S")), nats.ErrPermissionViolation)
		if domain != "" {
			require.ErrorIs(t, testutil.ErrorOf(js.Publish(c.ctx, "$JS.hub.API.$KV.b.k", nil)), nats.ErrPermissionViolation)
		}
	}
}

func TestUpdateWithoutInfoImport(t *testing.T) {
	t.Parallel()
	var imports []string
	for _, endpoint := range []string{"STREAM.CREATE.*", "STREAM.UPDATE.*", "CONSUMER.CREATE.>"} {
		imports = append(imports, fmt.Sprintf(`{service: {account: HOST, subject: "$JS.API.%s"}, to: "host.%[1]s"}`, endpoint))
	}
	s := natstest.Run(t, natstest.JetStream(), testutil.ServerConfig(`accounts {
		HOST { jetstream: enabled, exports: [{service: "$JS.API.>"}] }
		GUEST { users: [{user: guest, password: guest}], imports: [%s] }
	}`, strings.Join(imports, ",")))
	c := connect(t, s.URL(), nats.UserInfo("guest", "guest"))
	updateWithoutInfo(c, must(jetstream.NewWithAPIPrefix(c.nc, "host")))
}

func TestOptionsAndClientTrace(t *testing.T) {
	f := setup(t, func(o *server.Options) { o.JetStreamDomain = "hub" })
	var events []string
	trace := &jetstream.ClientTrace{
		RequestSent: func(subject string, _ []byte) { events = append(events, "request "+subject) },
		ResponseReceived: func(subject string, payload []byte, _ nats.Header) {
			events = append(events, "response "+subject)
			require.Contains(t, string(payload), `"JOBS"`)
		},
	}
	js := must(jetstream.NewWithDomain(f.nc, "hub", jetstream.WithClientTrace(trace)))
	must(js.Stream(f.ctx, "JOBS"))
	require.Equal(t, []string{"request $JS.hub.API.STREAM.INFO.JOBS", "response $JS.hub.API.STREAM.INFO.JOBS"}, events)
	options := js.Options()
	require.Equal(t, []any{"", "hub", 5 * time.Second, trace}, []any{options.APIPrefix, options.Domain, options.DefaultTimeout, options.ClientTrace})
}
