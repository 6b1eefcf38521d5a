package main

import "github.com/mayfly-go/nats"

// pendingLimit is the maximum number of pending readings in one subscription.
const pendingLimit = 200

// A handleFunc is [nats.Conn.Handle], with the handler and the limits filled in.
type handleFunc func(subject string, opts ...nats.HandleOption)

// strategies are the ways in which the service can subscribe.
var strategies = []struct {
	name      string
	subscribe func(handle handleFunc)
}{
	{"none: one handler", subscribeOneHandler},
	{"more queue members", subscribeQueueMembers},
	{"a subscription per region", subscribePerRegion},
	{"ordered workers", subscribeOrderedWorkers},
	{"keeping the latest", subscribeKeepLatest},
}

func subscribeOneHandler(handle handleFunc) {
	handle("Sensors.>")
}

// subscribeQueueMembers adds queue members, which would be separate processes
// in production. Two of them may receive readings from one sensor, so order is lost.
func subscribeQueueMembers(handle handleFunc) {
	for range 4 {
		handle("Sensors.>", nats.Queue("ingest"))
	}
}

// subscribePerRegion keeps order, and works while one handler can process a
// region's traffic.
func subscribePerRegion(handle handleFunc) {
	for _, region := range regions {
		handle("Sensors." + region + ".*")
	}
}

// subscribeOrderedWorkers keeps each sensor's order, even if the regions' rates differ.
func subscribeOrderedWorkers(handle handleFunc) {
	handle("Sensors.>", nats.Workers(8), nats.OrderBy(nats.BySubject))
}

// subscribeKeepLatest stays current with one handler, by skipping stale readings.
func subscribeKeepLatest(handle handleFunc) {
	handle("Sensors.>", nats.KeepLatest(nats.BySubject))
}
