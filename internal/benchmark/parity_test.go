package main

import (
	"testing"

	natsgo "github.com/nats-io/nats.go"
	"github.com/stretchr/testify/assert"

	"github.com/mayfly-go/nats"
)

func TestErrorTextsMatchNatsgo(t *testing.T) {
	for _, e := range []struct{ expected, actual error }{
		{natsgo.ErrAccountAuthExpired, nats.ErrAccountAuthExpired},
		{natsgo.ErrAuthExpired, nats.ErrAuthExpired},
		{natsgo.ErrAuthRevoked, nats.ErrAuthRevoked},
		{natsgo.ErrAuthorization, nats.ErrAuthorization},
		{natsgo.ErrBadHeaderMsg, nats.ErrBadHeaderMsg},
		{natsgo.ErrBadQueueName, nats.ErrBadQueueName},
		{natsgo.ErrBadSubject, nats.ErrBadSubject},
		{natsgo.ErrBadSubscription, nats.ErrBadSubscription},
		{natsgo.ErrBadTimeout, nats.ErrBadTimeout},
		{natsgo.ErrChanArg, nats.ErrChanArg},
		{natsgo.ErrClientCertOrRootCAsRequired, nats.ErrClientCertOrRootCAsRequired},
		{natsgo.ErrClientIDNotSupported, nats.ErrClientIDNotSupported},
		{natsgo.ErrClientIPNotSupported, nats.ErrClientIPNotSupported},
		{natsgo.ErrConnectionClosed, nats.ErrConnectionClosed},
		{natsgo.ErrConnectionDraining, nats.ErrConnectionDraining},
		{natsgo.ErrConnectionNotTLS, nats.ErrConnectionNotTLS},
		{natsgo.ErrConnectionReconnecting, nats.ErrConnectionReconnecting},
		{natsgo.ErrDisconnected, nats.ErrDisconnected},
		{natsgo.ErrDrainTimeout, nats.ErrDrainTimeout},
		{natsgo.ErrHeadersNotSupported, nats.ErrHeadersNotSupported},
		{natsgo.ErrInvalidArg, nats.ErrInvalidArg},
		{natsgo.ErrInvalidConnection, nats.ErrInvalidConnection},
		{natsgo.ErrInvalidContext, nats.ErrInvalidContext},
		{natsgo.ErrInvalidMsg, nats.ErrInvalidMsg},
		{natsgo.ErrJsonParse, nats.ErrJsonParse},
		{natsgo.ErrMaxAccountConnectionsExceeded, nats.ErrMaxAccountConnectionsExceeded},
		{natsgo.ErrMaxConnectionsExceeded, nats.ErrMaxConnectionsExceeded},
		{natsgo.ErrMaxMessages, nats.ErrMaxMessages},
		{natsgo.ErrMaxPayload, nats.ErrMaxPayload},
		{natsgo.ErrMaxSubscriptionsExceeded, nats.ErrMaxSubscriptionsExceeded},
		{natsgo.ErrMixingWebsocketSchemes, nats.ErrMixingWebsocketSchemes},
		{natsgo.ErrMsgNoReply, nats.ErrMsgNoReply},
		{natsgo.ErrMsgNotBound, nats.ErrMsgNotBound},
		{natsgo.ErrMultipleTLSConfigs, nats.ErrMultipleTLSConfigs},
		{natsgo.ErrNkeyAndUser, nats.ErrNkeyAndUser},
		{natsgo.ErrNkeyButNoSigCB, nats.ErrNkeyButNoSigCB},
		{natsgo.ErrNkeysNotSupported, nats.ErrNkeysNotSupported},
		{natsgo.ErrNoEchoNotSupported, nats.ErrNoEchoNotSupported},
		{natsgo.ErrNoInfoReceived, nats.ErrNoInfoReceived},
		{natsgo.ErrNoResponders, nats.ErrNoResponders},
		{natsgo.ErrNoServers, nats.ErrNoServers},
		{natsgo.ErrNoUserCB, nats.ErrNoUserCB},
		{natsgo.ErrPermissionViolation, nats.ErrPermissionViolation},
		{natsgo.ErrReconnectBufExceeded, nats.ErrReconnectBufExceeded},
		{natsgo.ErrSecureConnRequired, nats.ErrSecureConnRequired},
		{natsgo.ErrSecureConnWanted, nats.ErrSecureConnWanted},
		{natsgo.ErrServerNotInPool, nats.ErrServerNotInPool},
		{natsgo.ErrSlowConsumer, nats.ErrSlowConsumer},
		{natsgo.ErrStaleConnection, nats.ErrStaleConnection},
		{natsgo.ErrSyncSubRequired, nats.ErrSyncSubRequired},
		{natsgo.ErrTLS, nats.ErrTLS},
		{natsgo.ErrTimeout, nats.ErrTimeout},
		{natsgo.ErrTokenAlreadySet, nats.ErrTokenAlreadySet},
		{natsgo.ErrTypeSubscription, nats.ErrTypeSubscription},
		{natsgo.ErrUserButNoSigCB, nats.ErrUserButNoSigCB},
		{natsgo.ErrUserInfoAlreadySet, nats.ErrUserInfoAlreadySet},
		{natsgo.ErrWebSocketHeadersAlreadySet, nats.ErrWebSocketHeadersAlreadySet},
	} {
		assert.EqualError(t, e.actual, e.expected.Error())
	}
}

// Version is excluded, as are the defaults that Mayfly changes deliberately:
// DefaultMaxReconnect and DefaultPingInterval.
func TestConstantsMatchNatsgo(t *testing.T) {
	for name, c := range map[string]struct{ expected, actual any }{
		"AsyncSubscription":        {int(natsgo.AsyncSubscription), int(nats.AsyncSubscription)},
		"CLOSED":                   {int(natsgo.CLOSED), int(nats.CLOSED)},
		"CONNECTED":                {int(natsgo.CONNECTED), int(nats.CONNECTED)},
		"CONNECTING":               {int(natsgo.CONNECTING), int(nats.CONNECTING)},
		"ChanSubscription":         {int(natsgo.ChanSubscription), int(nats.ChanSubscription)},
		"DISCONNECTED":             {int(natsgo.DISCONNECTED), int(nats.DISCONNECTED)},
		"DRAINING_PUBS":            {int(natsgo.DRAINING_PUBS), int(nats.DRAINING_PUBS)},
		"DRAINING_SUBS":            {int(natsgo.DRAINING_SUBS), int(nats.DRAINING_SUBS)},
		"NilSubscription":          {int(natsgo.NilSubscription), int(nats.NilSubscription)},
		"RECONNECTING":             {int(natsgo.RECONNECTING), int(nats.RECONNECTING)},
		"SubscriptionActive":       {int(natsgo.SubscriptionActive), int(nats.SubscriptionActive)},
		"SubscriptionClosed":       {int(natsgo.SubscriptionClosed), int(nats.SubscriptionClosed)},
		"SubscriptionDraining":     {int(natsgo.SubscriptionDraining), int(nats.SubscriptionDraining)},
		"SubscriptionSlowConsumer": {int(natsgo.SubscriptionSlowConsumer), int(nats.SubscriptionSlowConsumer)},
		"SyncSubscription":         {int(natsgo.SyncSubscription), int(nats.SyncSubscription)},

		"DefaultDrainTimeout":         {natsgo.DefaultDrainTimeout, nats.DefaultDrainTimeout},
		"DefaultFlusherTimeout":       {natsgo.DefaultFlusherTimeout, nats.DefaultFlusherTimeout},
		"DefaultMaxChanLen":           {natsgo.DefaultMaxChanLen, nats.DefaultMaxChanLen},
		"DefaultMaxPingOut":           {natsgo.DefaultMaxPingOut, nats.DefaultMaxPingOut},
		"DefaultPort":                 {natsgo.DefaultPort, nats.DefaultPort},
		"DefaultReconnectBufSize":     {natsgo.DefaultReconnectBufSize, nats.DefaultReconnectBufSize},
		"DefaultReconnectJitter":      {natsgo.DefaultReconnectJitter, nats.DefaultReconnectJitter},
		"DefaultReconnectJitterTLS":   {natsgo.DefaultReconnectJitterTLS, nats.DefaultReconnectJitterTLS},
		"DefaultReconnectWait":        {natsgo.DefaultReconnectWait, nats.DefaultReconnectWait},
		"DefaultSubPendingBytesLimit": {natsgo.DefaultSubPendingBytesLimit, nats.DefaultSubPendingBytesLimit},
		"DefaultSubPendingMsgsLimit":  {natsgo.DefaultSubPendingMsgsLimit, nats.DefaultSubPendingMsgsLimit},
		"DefaultTimeout":              {natsgo.DefaultTimeout, nats.DefaultTimeout},
		"DefaultURL":                  {natsgo.DefaultURL, nats.DefaultURL},
		"DefaultWriteBufSize":         {natsgo.DefaultWriteBufSize, nats.DefaultWriteBufSize},
		"InboxPrefix":                 {natsgo.InboxPrefix, nats.InboxPrefix},
		"LangString":                  {natsgo.LangString, nats.LangString},
	} {
		assert.Equal(t, c.expected, c.actual, name)
	}
}

func TestStatusStringsMatchNatsgo(t *testing.T) {
	for i := -1; i <= int(natsgo.DRAINING_PUBS)+1; i++ {
		assert.Equal(t, natsgo.Status(i).String(), nats.Status(i).String(), "Status(%d)", i)
		assert.Equal(t, natsgo.SubStatus(i).String(), nats.SubStatus(i).String(), "SubStatus(%d)", i)
	}
}
