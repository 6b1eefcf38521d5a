package jetstream

import (
	"context"
	"fmt"
	"math"
	"strconv"
	"strings"

	"github.com/mayfly-go/nats/internal/wire"
)

// apiLevel is the server's number for a set of JetStream features.
type apiLevel int

// The API level of each nats-server release. 2.10 has level 0.
const (
	apiLevel211 apiLevel = 1
	apiLevel212 apiLevel = 2
	apiLevel214 apiLevel = 4

	// apiLevelUnknown passes every check, which leaves the decision to the server.
	apiLevelUnknown apiLevel = math.MaxInt
)

var serverVersions = map[apiLevel]string{apiLevel211: "2.11", apiLevel212: "2.12", apiLevel214: "2.14"}

// require returns an error that matches ErrServerTooOld if l is below required.
func (l apiLevel) require(required apiLevel, feature string) error {
	if l >= required {
		return nil
	}
	return fmt.Errorf("%w: %s requires nats-server %s or later", ErrServerTooOld, feature, serverVersions[required])
}

// parseAPILevel returns the level of the server that sent a StreamInfo or
// ConsumerInfo, given its Config.Metadata. That server leads the stream or
// consumer, so the result is also right across domains and in a mixed cluster.
func parseAPILevel(metadata map[string]string) apiLevel {
	level, _ := strconv.Atoi(metadata["_nats.level"]) // 2.10 sets none.
	return apiLevel(level)
}

// requireAPILevel fails with ErrServerTooOld, naming feature and the version that
// it needs, if the server behind js is known to be below required. In a mixed
// cluster the leader may be older still: check its response with parseAPILevel.
func (js *client) requireAPILevel(ctx context.Context, required apiLevel, feature string) error {
	if required == 0 {
		return nil
	}
	snapshot := js.conn.TakeSnapshot()
	if info := snapshot.Info; info.JetStream && (js.prefix == DefaultAPIPrefix || js.isLocalDomain(info)) {
		return getServerAPILevel(info).require(required, feature)
	}
	// A level that is too low is requested again, to notice an upgrade.
	remote := js.remoteLevel.Load()
	if remote == nil || remote.reconnectCount != snapshot.ReconnectCount || remote.level < required {
		remote = &remoteAPILevel{apiLevelUnknown, snapshot.ReconnectCount}
		account, err := js.callOptionalAPI[AccountInfo](ctx, "INFO")
		if err != nil {
			return err
		}
		if account != nil {
			remote.level = apiLevel(account.API.Level)
		}
		js.remoteLevel.Store(remote)
	}
	return remote.level.require(required, feature)
}

// remoteAPILevel caches the level of a JetStream that the connected server does
// not host, until the next reconnect.
type remoteAPILevel struct {
	level          apiLevel
	reconnectCount uint64
}

// isLocalDomain reports whether js.prefix names the domain of the server that sent info.
func (js *client) isLocalDomain(info *wire.Info) bool {
	return info.Domain != "" && js.prefix == formatDomainPrefix(info.Domain)+"."
}

// getServerAPILevel reads the level from an INFO, which states it from 2.12.
func getServerAPILevel(info *wire.Info) apiLevel {
	if info.JSApiLevel == 0 && strings.HasPrefix(info.Version, "2.11.") {
		return apiLevel211
	}
	return apiLevel(info.JSApiLevel)
}
