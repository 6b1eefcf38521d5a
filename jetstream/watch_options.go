package jetstream

// WatchOpt is an option for watching, and for listing keys or history.
type WatchOpt interface{ configureWatch(*watchConfig) }

type watchConfig struct {
	includeHistory, updatesOnly, ignoreDeletes, metaOnly bool
	startRevision                                        uint64
}

type watchOption func(*watchConfig)

func (o watchOption) configureWatch(c *watchConfig) { o(c) }

// IncludeHistory starts with every stored revision, not only the latest of each key.
func IncludeHistory() WatchOpt { return watchOption(func(c *watchConfig) { c.includeHistory = true }) }

// UpdatesOnly skips the initial entries, and the nil entry that follows them.
func UpdatesOnly() WatchOpt { return watchOption(func(c *watchConfig) { c.updatesOnly = true }) }

// IgnoreDeletes omits delete and purge markers.
func IgnoreDeletes() WatchOpt { return watchOption(func(c *watchConfig) { c.ignoreDeletes = true }) }

// MetaOnly omits the values.
func MetaOnly() WatchOpt { return watchOption(func(c *watchConfig) { c.metaOnly = true }) }

// ResumeFromRevision starts with every stored entry from revision on.
func ResumeFromRevision(revision uint64) WatchOpt {
	return watchOption(func(c *watchConfig) { c.startRevision = revision })
}

// withOptions returns c with opts applied.
func (c watchConfig) withOptions(opts []WatchOpt) watchConfig {
	for _, opt := range opts {
		if opt != nil {
			opt.configureWatch(&c)
		}
	}
	return c
}

// isLatestOnly reports whether the initial entries are the latest revision of each key.
func (c watchConfig) isLatestOnly() bool {
	return !c.includeHistory && !c.updatesOnly && c.startRevision == 0
}

func (c watchConfig) toConsumerConfig(filters []string) (OrderedConsumerConfig, error) {
	config := OrderedConsumerConfig{FilterSubjects: filters, HeadersOnly: c.metaOnly}
	switch {
	case c.includeHistory && c.updatesOnly:
		return config, newOptionError("IncludeHistory and UpdatesOnly are mutually exclusive")
	case c.startRevision > 0:
		config.DeliverPolicy, config.OptStartSeq = DeliverByStartSequencePolicy, c.startRevision
	case c.includeHistory:
		config.DeliverPolicy = DeliverAllPolicy
	case c.updatesOnly:
		config.DeliverPolicy = DeliverNewPolicy
	default:
		config.DeliverPolicy = DeliverLastPerSubjectPolicy
	}
	return config, nil
}
