package main

import (
	"reflect"
	"strings"
	"time"

	"github.com/vmware/govmomi/simulator"
	"github.com/vmware/govmomi/vim25/mo"
	"github.com/vmware/govmomi/vim25/soap"
	"github.com/vmware/govmomi/vim25/types"
	vimxml "github.com/vmware/govmomi/vim25/xml"
)

// An operation replaces one of govmomi's methods.
type operation struct {
	accepts func(this ref, request any) bool
	run     func(w *world, this ref, request any) (any, error)
}

var operations = map[string]operation{}

// handle takes over the method whose request is R, on objects of the given kind ("" for any).
func handle[R any](kind string, run func(*world, ref, *R) (any, error)) {
	operations[reflect.TypeFor[R]().Name()] = operation{
		accepts: func(this ref, _ any) bool { return kind == "" || this.Type == kind },
		run:     func(w *world, this ref, request any) (any, error) { return run(w, this, request.(*R)) },
	}
}

func handleVMResult[R any](run func(*world, *machine, *R) (any, error)) {
	handle("VirtualMachine", func(w *world, this ref, request *R) (any, error) {
		m, err := w.machine(this)
		if err != nil {
			return nil, err
		}
		if err := w.checkHome(m); err != nil && !is[*types.UnregisterVM](request) && !is[*types.PowerOffVM_Task](request) {
			return nil, err
		}
		return run(w, m, request)
	})
}

func handleVM[R any](run func(*world, *machine, *R) error) {
	handleVMResult(func(w *world, m *machine, request *R) (any, error) { return nil, run(w, m, request) })
}

// route is govmomi's hook before each call. It readdresses the calls that are ours to a dispatcher,
// which leaves the objects themselves as the rest of govmomi expects them.
func (w *world) route(ctx *simulator.Context, method *simulator.Method) (mo.Reference, types.BaseMethodFault) {
	if ctx.Session == nil {
		return nil, nil
	}
	call, serve := *method, paged(ctx, method)
	if op, ok := operations[call.Name]; ok && op.accepts(call.This, call.Body) && w.registry.Get(call.This) != nil {
		serve = func() soap.HasFault { return w.perform(ctx, call, op) }
	}
	if serve == nil {
		return nil, nil
	}
	d := &dispatcher{}
	*method = simulator.Method{Name: "Serve", This: d.Reference(), Body: serve}
	return d, nil
}

type dispatcher struct{}

func (*dispatcher) Reference() ref                                 { return ref{Type: "Dispatcher"} }
func (*dispatcher) Serve(serve func() soap.HasFault) soap.HasFault { return serve() }

// As a sync.Locker, the dispatcher is exempt from govmomi's one call per object.
func (*dispatcher) Lock()   {}
func (*dispatcher) Unlock() {}

func (w *world) perform(ctx *simulator.Context, call simulator.Method, op operation) soap.HasFault {
	run := func() (result any, err error) {
		err = w.atomically(func() error {
			result, err = op.run(w, call.This, call.Body)
			return err
		})
		return result, err
	}
	if name, ok := strings.CutSuffix(call.Name, "_Task"); ok {
		return &reply{Res: response{call.Name, w.startTask(ctx, call.This, name, run)}}
	}
	result, err := run()
	if err != nil {
		return &reply{fault: simulator.Fault(err.Error(), localized(err).Fault)}
	}
	return &reply{Res: response{call.Name, result}}
}

// startTask stands in for govmomi's Task.Run, which holds the entity's lock throughout and drops the fault's message.
func (w *world) startTask(ctx *simulator.Context, entity ref, name string, run func() (any, error)) ref {
	task := simulator.CreateTask(entity, name, nil)
	task.Self = w.newRef("Task", "task")
	task.Info.Key, task.Info.Task = task.Self.Value, task.Self
	task.Info.State, task.Info.StartTime = types.TaskInfoStateRunning, types.NewTime(time.Now())
	w.registry.Put(task)
	go func() {
		result, err := run()
		state, outcome := types.TaskInfoStateSuccess, types.PropertyChange{Name: "info.result", Val: result}
		if err != nil {
			state, outcome = types.TaskInfoStateError, types.PropertyChange{Name: "info.error", Val: localized(err)}
		}
		w.registry.AtomicUpdate(ctx, task, []types.PropertyChange{
			outcome, {Name: "info.completeTime", Val: time.Now()}, {Name: "info.state", Val: state},
		})
	}()
	return task.Self
}

// A reply has the shape that govmomi encodes: a Res field, or a fault.
type reply struct {
	Res   any `xml:"-"`
	fault *soap.Fault
}

func (r *reply) Fault() *soap.Fault { return r.fault }

type response struct {
	method string
	value  any
}

func (r response) MarshalXML(e *vimxml.Encoder, start vimxml.StartElement) error {
	start.Name.Local = r.method + "Response"
	if events, ok := r.value.([]types.BaseEvent); ok {
		return e.EncodeElement(types.QueryEventsResponse{Returnval: events}, start) // each needs its xsi:type
	}
	return e.EncodeElement(struct {
		Value any `xml:"returnval,omitempty"`
	}{r.value}, start)
}
