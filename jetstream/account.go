package jetstream

import (
	"context"
	"errors"
)

// AccountInfo is an account's use of JetStream.
type AccountInfo struct {
	Tier
	Domain string   `json:"domain"`
	API    APIStats `json:"api"`
	// Tiers is set for accounts that are limited per replica count: "R1", "R3".
	Tiers map[string]Tier `json:"tiers"`
}

// Tier is usage beside its limits. Sizes are in bytes.
type Tier struct {
	Memory         uint64        `json:"memory"`
	Store          uint64        `json:"storage"`
	ReservedMemory uint64        `json:"reserved_memory"`
	ReservedStore  uint64        `json:"reserved_storage"`
	Streams        int           `json:"streams"`
	Consumers      int           `json:"consumers"`
	Limits         AccountLimits `json:"limits"`
}

// AccountLimits is what an account may use. A negative value is no limit.
type AccountLimits struct {
	MaxMemory            int64 `json:"max_memory"`
	MaxStore             int64 `json:"max_storage"`
	MaxStreams           int   `json:"max_streams"`
	MaxConsumers         int   `json:"max_consumers"`
	MaxAckPending        int   `json:"max_ack_pending"`
	MemoryMaxStreamBytes int64 `json:"memory_max_stream_bytes"`
	StoreMaxStreamBytes  int64 `json:"storage_max_stream_bytes"`
	MaxBytesRequired     bool  `json:"max_bytes_required"` // every stream must set MaxBytes
}

// APIStats counts an account's API calls.
type APIStats struct {
	Level    int    `json:"level"` // rises as servers gain features
	Total    uint64 `json:"total"`
	Errors   uint64 `json:"errors"`
	Inflight uint64 `json:"inflight,omitempty"`
}

func (js *client) AccountInfo(ctx context.Context) (*AccountInfo, error) {
	info, err := js.callAPI[AccountInfo](ctx, "INFO", nil)
	if errors.Is(err, ErrJetStreamNotEnabled) {
		return nil, ErrJetStreamNotEnabled // Programs probe for it with ==.
	}
	return info, err
}
