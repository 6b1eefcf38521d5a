// Package workerpool runs tasks as if each had a goroutine of its own, on far fewer.
//
// While any task waits, one goroutine is always on its way to take it. Tasks
// that return quickly therefore share a goroutine and one wakeup, and a task that
// blocks delays no other.
package workerpool

import (
	"sync"

	"github.com/mayfly-go/nats/internal/ring"
)

// maxIdleWorkers is how many goroutines wait for work instead of exiting. They
// spare steady traffic the cost of starting one and growing its stack.
const maxIdleWorkers = 2

// Task is work for a Pool. Run may block, and may end its goroutine.
type Task interface{ Run() }

// Func is a function as a Task.
type Func func()

// Run calls f.
func (f Func) Run() { f() }

// Pool is safe for concurrent use. The zero value is ready.
type Pool struct {
	mu               sync.Mutex
	tasks            ring.Ring[Task]
	isWorkerStarting bool // a worker is on its way to take a task
	idleWorkers      []*worker
	workers          map[goroutineID]*worker
	isClosed         bool
}

type worker struct {
	wake chan bool // true to work, false to exit
	task Task      // what it is running; guarded by Pool.mu
}

// Submit starts the tasks and returns at once.
func (p *Pool) Submit(tasks ...Task) {
	p.mu.Lock()
	for _, task := range tasks {
		p.tasks.Push(task)
	}
	p.wakeWorkerAndUnlock()
}

func (p *Pool) wakeWorkerAndUnlock() {
	if p.isWorkerStarting || p.tasks.Len() == 0 {
		p.mu.Unlock()
		return
	}
	p.isWorkerStarting = true
	last := len(p.idleWorkers) - 1
	if last < 0 {
		p.mu.Unlock()
		go p.runWorker()
		return
	}
	w := p.idleWorkers[last]
	p.idleWorkers = p.idleWorkers[:last]
	p.mu.Unlock()
	w.wake <- true
}

// runWorker runs tasks until there are none and enough workers are idle.
func (p *Pool) runWorker() {
	id, w := getGoroutineID(), &worker{wake: make(chan bool, 1)}
	defer func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		if delete(p.workers, id); len(p.workers) == 0 {
			p.workers = nil
		}
	}()
	p.mu.Lock()
	if p.workers == nil {
		p.workers = make(map[goroutineID]*worker)
	}
	p.workers[id] = w
	for {
		p.isWorkerStarting = false
		for p.tasks.Len() > 0 {
			task := p.tasks.Pop()
			w.task = task
			p.wakeWorkerAndUnlock()
			task.Run()
			p.mu.Lock()
		}
		w.task = nil
		isIdle := !p.isClosed && len(p.idleWorkers) < maxIdleWorkers
		if isIdle {
			p.idleWorkers = append(p.idleWorkers, w)
		}
		p.mu.Unlock()
		if !isIdle || !<-w.wake {
			return
		}
		p.mu.Lock()
	}
}

// CurrentTask returns the task that the calling goroutine is running for p, or nil.
func (p *Pool) CurrentTask() Task {
	id := getGoroutineID()
	p.mu.Lock()
	defer p.mu.Unlock()
	if w := p.workers[id]; w != nil {
		return w.task
	}
	return nil
}

// Close makes goroutines exit as soon as they have no task. Submit still works.
func (p *Pool) Close() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.isClosed = true
	for _, w := range p.idleWorkers {
		w.wake <- false
	}
	p.idleWorkers = nil
}
