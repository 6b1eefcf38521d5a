package jetstream

import "time"

// StreamInfo is a stream's settings and state at TimeStamp.
type StreamInfo struct {
	Config  StreamConfig        `json:"config"`
	Created time.Time           `json:"created"`
	State   StreamState         `json:"state"`
	Domain  string              `json:"domain,omitempty"`
	Cluster *ClusterInfo        `json:"cluster,omitempty"`
	Mirror  *StreamSourceInfo   `json:"mirror,omitempty"`
	Sources []*StreamSourceInfo `json:"sources,omitempty"`
	// Alternates are the stream and its mirrors, nearest first.
	Alternates []StreamAlternate `json:"alternates,omitempty"`
	TimeStamp  time.Time         `json:"ts"`
}

// StreamState is what a stream holds.
type StreamState struct {
	Msgs      uint64    `json:"messages"`
	Bytes     uint64    `json:"bytes"`
	FirstSeq  uint64    `json:"first_seq"`
	FirstTime time.Time `json:"first_ts"`
	LastSeq   uint64    `json:"last_seq"`
	LastTime  time.Time `json:"last_ts"`
	Consumers int       `json:"consumer_count"`
	// Deleted is the gaps between FirstSeq and LastSeq, with WithDeletedDetails.
	Deleted     []uint64 `json:"deleted"`
	NumDeleted  int      `json:"num_deleted"`
	NumSubjects uint64   `json:"num_subjects"`
	// Subjects counts the messages of each subject, with WithSubjectFilter.
	Subjects map[string]uint64 `json:"subjects"`
	Lost     *LostStreamData   `json:"lost,omitempty"`
}

// LostStreamData is what a server could not recover from its files.
type LostStreamData struct {
	Msgs  []uint64 `json:"msgs"` // sequence numbers
	Bytes uint64   `json:"bytes"`
}

// StreamSourceInfo is the progress of a mirror or a source.
type StreamSourceInfo struct {
	Name     string          `json:"name"`
	External *ExternalStream `json:"external,omitempty"`
	Lag      uint64          `json:"lag"`           // messages still to copy
	Seq      uint64          `json:"seq,omitempty"` // the last one copied from a source
	// Active is the time since the last contact, or -1 if there was none.
	Active            time.Duration            `json:"active"`
	Error             *APIError                `json:"error,omitempty"`
	FilterSubject     string                   `json:"filter_subject,omitempty"`
	SubjectTransforms []SubjectTransformConfig `json:"subject_transforms,omitempty"`
}

// StreamAlternate is one stream from which a stream's messages can be read.
type StreamAlternate struct {
	Name    string `json:"name"`
	Domain  string `json:"domain,omitempty"`
	Cluster string `json:"cluster"`
}

// ClusterInfo is the servers that hold a stream or a consumer.
type ClusterInfo struct {
	Name        string     `json:"name,omitempty"`
	RaftGroup   string     `json:"raft_group,omitempty"`
	Leader      string     `json:"leader,omitempty"`
	LeaderSince *time.Time `json:"leader_since,omitempty"`
	// TrafficAcc is the account that carries replication, and SystemAcc whether
	// that is the system account.
	TrafficAcc string      `json:"traffic_account,omitempty"`
	SystemAcc  bool        `json:"system_account,omitempty"`
	Replicas   []*PeerInfo `json:"replicas,omitempty"` // all but the leader
	// Desired is set while the group is being moved or scaled.
	Desired *DesiredClusterInfo `json:"desired,omitempty"`
}

// DesiredClusterInfo is the target of a move or a change in the replica count.
type DesiredClusterInfo struct {
	Created  time.Time                 `json:"created"`
	Name     string                    `json:"name,omitempty"` // of the target cluster
	Replicas []*DesiredPeerInfo        `json:"replicas,omitempty"`
	Origin   *DesiredClusterInfoOrigin `json:"origin,omitempty"`
	Status   *DesiredClusterInfoStatus `json:"status,omitempty"`
}

// DesiredPeerInfo is a server of the target group.
type DesiredPeerInfo struct {
	Name    string `json:"name"`
	Peer    string `json:"peer"` // its ID in the Raft group
	Offline bool   `json:"offline,omitempty"`
}

// DesiredClusterInfoOrigin is the configuration from before the change.
type DesiredClusterInfoOrigin struct {
	Replicas  int              `json:"replicas"`
	Placement *Placement       `json:"placement,omitempty"`
	Retention *RetentionPolicy `json:"retention,omitempty"`
}

// DesiredClusterInfoStatus is the progress of the change.
type DesiredClusterInfoStatus struct {
	Type        MigrationStatusType `json:"type"`
	Description string              `json:"description"`
	Err         string              `json:"err,omitempty"` // a persistent failure, if there is one
}

// MigrationStatusType is what a move or a change in the replica count waits for.
type MigrationStatusType string

// The values of MigrationStatusType.
const (
	MigrationStatusMeta        MigrationStatusType = "meta"        // the meta leader
	MigrationStatusMembership  MigrationStatusType = "membership"  // the commit of a peer change
	MigrationStatusSnapshot    MigrationStatusType = "snapshot"    // a snapshot installation
	MigrationStatusCatchup     MigrationStatusType = "catchup"     // replication to the new peers
	MigrationStatusQuorum      MigrationStatusType = "quorum"      // offline peers
	MigrationStatusBlocked     MigrationStatusType = "blocked"     // the move of another stream or consumer
	MigrationStatusUnavailable MigrationStatusType = "unavailable" // nothing: the server is stopping, or the group is gone
)

// PeerInfo is a replica as its leader sees it.
type PeerInfo struct {
	Name    string        `json:"name"`
	Peer    string        `json:"peer"`    // its ID in the Raft group
	Current bool          `json:"current"` // it has caught up
	Offline bool          `json:"offline,omitempty"`
	Pending bool          `json:"pending,omitempty"` // it is joining or leaving
	Active  time.Duration `json:"active"`            // since the last contact
	Lag     uint64        `json:"lag,omitempty"`     // operations behind
}
