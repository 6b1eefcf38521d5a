package micro_test

import (
	"context"
	"fmt"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mayfly-go/nats"
	"github.com/mayfly-go/nats/micro"
	"github.com/mayfly-go/nats/natstest"
)

func TestAddServiceRejectsInvalidConfig(t *testing.T) {
	t.Parallel()
	nc := natstest.Connect(t)
	for expected, config := range map[string]micro.Config{
		`service name: `: {Version: "1.0.0"},
		`got "a.b"`:      {Name: "a.b", Version: "1.0.0"},
		`got "a\n"`:      {Name: "a\n", Version: "1.0.0"},
		`got "v1.0.0"`:   {Name: "a", Version: "v1.0.0"},
		`got "1.0"`:      {Name: "a", Version: "1.0"},
		`got "01.0.0"`:   {Name: "a", Version: "01.0.0"},
		`got "1.0.0-01"`: {Name: "a", Version: "1.0.0-01"},
		`queue group: `:  {Name: "a", Version: "1.0.0", QueueGroup: "a b"},
		`handler is nil`: {Name: "a", Version: "1.0.0", Endpoint: &micro.EndpointConfig{}},
		`subject "a b"`:  {Name: "a", Version: "1.0.0", Endpoint: &micro.EndpointConfig{Subject: "a b", Handler: echoHandler}},
	} {
		_, err := micro.AddService(nc, config)
		assert.ErrorIs(t, err, micro.ErrConfigValidation)
		assert.ErrorContains(t, err, expected)
	}
	assert.Zero(t, nc.NumSubscriptions())

	_, err := micro.AddService(nc, micro.Config{Name: "A_b-1", Version: "1.0.0-rc.1+build.007"})
	assert.NoError(t, err)
	nc.Close()
	_, err = micro.AddService(nc, micro.Config{Name: "a", Version: "1.0.0"})
	assert.Equal(t, nats.ErrConnectionClosed, err)
}

func TestAddEndpointRejectsInvalidOptions(t *testing.T) {
	runWithFakeClock(t, func(f *fixture) {
		assert.ErrorIs(f, f.AddEndpoint("a.b", echoHandler), micro.ErrConfigValidation)
		assert.ErrorIs(f, f.AddGroup("a b").AddEndpoint("a", echoHandler), nats.ErrBadSubject)
		for _, opt := range []micro.EndpointOpt{
			micro.WithEndpointSubject("a.>.b"),
			micro.WithEndpointQueueGroup("a\r\nPUB b 0"),
			micro.WithEndpointPendingLimits(0, 1),
			micro.WithEndpointHandleOptions(nats.Workers(0)),
			micro.WithEndpointHandleOptions(nats.Queue("other")),
		} {
			assert.ErrorIs(f, f.AddEndpoint("a", echoHandler, opt), micro.ErrConfigValidation)
		}
		assert.Empty(f, f.Info().Endpoints)
		assert.NoError(f, f.AddEndpoint("unlimited", echoHandler, micro.WithEndpointPendingLimits(-1, -1)))
	})
}

func TestGroupsComposeSubjectsAndQueueGroups(t *testing.T) {
	runWithFakeClock(t, func(f *fixture) {
		outer := f.AddGroup("outer", micro.WithGroupQueueGroup("own"))
		inner := outer.AddGroup("").AddGroup("inner", micro.WithGroupQueueGroupDisabled())
		metadata := map[string]string{"a": "1"}
		require.NoError(f, f.AddEndpoint("root", echoHandler, micro.WithEndpointMetadata(metadata), micro.WithEndpointMetadataKey("b", "2")))
		require.NoError(f, outer.AddEndpoint("inherit", echoHandler))
		require.NoError(f, outer.AddEndpoint("disable", echoHandler, micro.WithEndpointQueueGroupDisabled()))
		require.NoError(f, inner.AddEndpoint("inherit", echoHandler, micro.WithEndpointSubject("id.*")))
		require.NoError(f, inner.AddEndpoint("enable", echoHandler, micro.WithEndpointQueueGroup("again")))

		assert.Equal(f, []micro.EndpointInfo{
			{Name: "root", Subject: "root", QueueGroup: "q", Metadata: map[string]string{"a": "1", "b": "2"}},
			{Name: "inherit", Subject: "outer.inherit", QueueGroup: "own"},
			{Name: "disable", Subject: "outer.disable"},
			{Name: "inherit", Subject: "outer.inner.id.*"},
			{Name: "enable", Subject: "outer.inner.enable", QueueGroup: "again"},
		}, f.Info().Endpoints)
		assert.Len(f, metadata, 1, "the caller's map is unchanged")
		require.NoError(f, f.serviceConn.Flush())
		assert.Equal(f, "hello", string(f.sendRequest("outer.inner.id.7", "hello").Data))
	})
}

func TestQueueGroupDecidesHowManyInstancesRespond(t *testing.T) {
	runWithFakeClock(t, func(f *fixture) {
		for name, expected := range map[string]int{"shared": 1, "broadcast": 3} {
			for range 3 {
				_, err := micro.AddService(f.client, micro.Config{
					Name: name, Version: "1.0.0", QueueGroupDisabled: name == "broadcast",
					Endpoint: &micro.EndpointConfig{Subject: name, Handler: echoHandler},
				})
				require.NoError(f, err)
			}
			responseCount := 0
			for _, err := range f.client.RequestMany(f.Context(), nats.NewMsg(name), nats.ReplyGap(time.Second)) {
				require.NoError(f, err)
				responseCount++
			}
			assert.Equal(f, expected, responseCount, name)
		}
	})
}

func TestStopAnswersReceivedRequests(t *testing.T) {
	runWithFakeClock(t, func(f *fixture) {
		f.addEndpoint("slow", newSlowHandler(time.Second))
		start := time.Now()
		results := []<-chan error{f.startCall("slow", time.Minute), f.startCall("slow", time.Minute), f.startCall("slow", time.Minute)}

		require.NoError(f, f.Stop())
		assert.Equal(f, 3*time.Second, time.Since(start).Round(time.Second))
		assert.True(f, f.Stopped())
		for _, result := range results {
			assert.NoError(f, <-result)
		}
		<-f.done
		assert.NoError(f, f.Stop())
		assert.ErrorIs(f, <-f.startCall("slow", time.Minute), nats.ErrNoResponders)
		assert.ErrorIs(f, f.AddEndpoint("late", echoHandler), micro.ErrServiceStopped)
		assert.Zero(f, f.serviceConn.NumSubscriptions())
		f.requireCounts(3, 0)
	})
}

func TestStopFromHandlersOfTwoEndpoints(t *testing.T) {
	runWithFakeClock(t, func(f *fixture) {
		stop := newActionHandler(func(context.Context) error {
			time.Sleep(time.Second)
			return f.Stop()
		})
		f.addEndpoint("first", stop)
		f.addEndpoint("second", stop)
		first, second := f.startCall("first", 2*time.Second), f.startCall("second", 2*time.Second)
		assert.NoError(f, <-first)
		assert.NoError(f, <-second)
		<-f.done
	})
}

func TestStopAtDrainTimeout(t *testing.T) {
	runWithFakeClock(t, func(f *fixture) {
		f.addEndpoint("stuck", newActionHandler(func(ctx context.Context) error {
			<-ctx.Done()
			return nil
		}))
		f.startCall("stuck", time.Hour)
		f.startCall("stuck", time.Hour)
		var drainError *nats.DrainError
		require.ErrorAs(f, f.Stop(), &drainError)
		assert.Equal(f, 1, drainError.Messages)
		<-f.done
	})
}

func TestConnDrainStopsService(t *testing.T) {
	runWithFakeClock(t, func(f *fixture) {
		f.addEndpoint("slow", newSlowHandler(time.Second))
		first, second := f.startCall("slow", time.Minute), f.startCall("slow", time.Minute)
		require.NoError(f, f.serviceConn.Drain())
		assert.NoError(f, <-first)
		assert.NoError(f, <-second)
		assert.True(f, f.Stopped())
		<-f.done
	})
}

func TestConnCloseStopsService(t *testing.T) {
	runWithFakeClock(t, func(f *fixture) {
		assert.False(f, f.Stopped())
		f.serviceConn.Close()
		assert.True(f, f.Stopped())
		<-f.done
		assert.NoError(f, f.Stop())
	})
}

func TestAddEndpointConcurrentWithStop(t *testing.T) {
	runWithFakeClock(t, func(f *fixture) {
		var group sync.WaitGroup
		for index := range 50 {
			group.Go(func() {
				if index == 25 {
					assert.NoError(f, f.Stop())
				} else if err := f.AddEndpoint(fmt.Sprint("endpoint", index), echoHandler); err != nil {
					assert.ErrorIs(f, err, micro.ErrServiceStopped)
				}
				f.Reset()
				f.Stats()
			})
		}
		group.Wait()
		<-f.done
		time.Sleep(time.Second)
		synctest.Wait()
		assert.Zero(f, f.serviceConn.NumSubscriptions())
	})
}

func TestServiceAfterReconnect(t *testing.T) {
	t.Parallel()
	s := natstest.Run(t)
	reconnected := make(chan struct{})
	f := newFixture(t, s, nats.ReconnectHandler(func(*nats.Conn) { close(reconnected) }))
	f.addEndpoint("echo", echoHandler)
	f.client.Close()
	require.NoError(t, s.Restart())
	<-reconnected
	require.NoError(t, f.serviceConn.Flush())

	f.client = s.Connect(t)
	assert.Equal(t, "hello", string(f.sendRequest("echo", "hello").Data))
	assert.Contains(t, string(f.sendRequest("$SRV.PING.test", "").Data), f.Info().ID)
	assert.False(t, f.Stopped())
}

func TestServiceWithoutPermissionForControlSubjects(t *testing.T) {
	t.Parallel()
	s := natstest.Run(t, func(o *server.Options) {
		o.NoAuthUser = "client"
		o.Users = []*server.User{{Username: "client"}, {Username: "service", Password: "secret", Permissions: &server.Permissions{
			Subscribe: &server.SubjectPermission{Allow: []string{"echo"}},
			Response:  &server.ResponsePermission{MaxMsgs: 1, Expires: time.Minute},
		}}}
	})
	f := newFixture(t, s, nats.UserInfo("service", "secret"))
	for range 9 {
		err := <-f.errors
		assert.ErrorIs(t, err, nats.ErrPermissionViolation)
		assert.Contains(t, err.Subject, micro.APIPrefix)
	}
	f.addEndpoint("echo", echoHandler)
	assert.Equal(t, "hello", string(f.sendRequest("echo", "hello").Data))
	require.NoError(t, f.Stop())
	<-f.done

	withoutEndpoints := newFixture(t, s, nats.UserInfo("service", "secret"))
	for range 9 {
		assert.ErrorIs(t, <-withoutEndpoints.errors, nats.ErrPermissionViolation)
	}
	require.NoError(t, withoutEndpoints.Stop())
	<-withoutEndpoints.done
}
