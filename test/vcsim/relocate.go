package main

import (
	"cmp"
	"slices"

	"github.com/vmware/govmomi/object"
	"github.com/vmware/govmomi/simulator"
	"github.com/vmware/govmomi/vim25/types"
)

func init() {
	handleVM(func(w *world, m *machine, request *types.RelocateVM_Task) error { return w.relocate(m, &request.Spec) })
	handleVM(func(w *world, m *machine, request *types.MigrateVM_Task) error {
		return w.relocate(m, &types.VirtualMachineRelocateSpec{Pool: request.Pool, Host: request.Host})
	})
}

func (w *world) newPlace(m *machine, spec *types.VirtualMachineRelocateSpec) (pool *ref, host ref, err error) {
	pool = cmp.Or(spec.Pool, m.pool)
	if m.config.Template {
		// A template has no pool, so any host will do.
		system, err := lookup[*simulator.HostSystem](w, *cmp.Or(spec.Host, &m.host))
		if err != nil {
			return nil, host, err
		}
		pool = w.computeResource(*system.Parent).ResourcePool
	}
	host, err = w.chooseHost(*pool, spec.Host, m.host)
	if err == nil && host != m.host && m.running() && hasDevice[*types.VirtualPCIPassthrough](m.config) {
		err = refuse(&types.DisallowedMigrationDeviceAttached{Fault: localized(notSupported("PCI passthrough"))},
			"A running virtual machine with a PCI device cannot migrate.")
	}
	return pool, host, err
}

func (w *world) relocate(m *machine, spec *types.VirtualMachineRelocateSpec) (err error) {
	movesFiles := spec.Datastore != nil || len(spec.Disk) > 0
	if movesFiles && (m.config.Template || w.esxi && m.running()) {
		return notSupported("a template's files cannot move, nor a running virtual machine's without vCenter")
	}
	before, config := m.host, m.config
	pool, host, err := w.newPlace(m, spec)
	if err != nil {
		return err
	}
	folder := *cmp.Or(spec.Folder, m.object.Parent)
	if _, err := w.freeName(config.Name, folder, m.object.Self); err != nil {
		return err
	}

	w.undo = append(w.undo, func() { m.config = config })
	if m.config, err = w.configured(m, &types.VirtualMachineConfigSpec{DeviceChange: spec.DeviceChange}); err != nil {
		return err
	}
	if movesFiles {
		if err := w.moveFiles(m, spec); err != nil {
			return err
		}
	}
	w.commit()
	if host != m.host {
		w.forgetAutoStart(m)
	}
	if m.host = host; !m.config.Template {
		m.pool = pool
	}
	w.reconfigured(m, m.config)
	w.post(m, &types.VmMigratedEvent{
		SourceHost:      types.HostEventArgument{EntityEventArgument: types.EntityEventArgument{Name: w.nameOf(before)}, Host: before},
		SourceDatastore: &types.DatastoreEventArgument{Datastore: w.datastoreOf(config.Files.VmPathName)},
	})
	return w.moveToFolder(m, folder)
}

// moveFiles moves the home and every disk that has no locator to spec.datastore, foreign disks included.
// Moved files are named after the VM, as Storage vMotion names them.
func (w *world) moveFiles(m *machine, spec *types.VirtualMachineRelocateSpec) error {
	if err := checkLocators(m.config, spec); err != nil {
		return err
	}
	old := deepCopy(m.config)
	if spec.Datastore != nil && *spec.Datastore != w.datastoreOf(old.Files.VmPathName) {
		datastore, err := lookup[*simulator.Datastore](w, *spec.Datastore)
		if err != nil {
			return err
		}
		if err := w.makeHome(m.config, datastorePath{datastore: datastore}.String()); err != nil {
			return err
		}
		w.removeHome(old)
	}
	moved := map[string]string{}
	for _, disk := range disksOf(m.config) {
		for _, name := range slices.Backward(m.filesOfDisk(disk)) {
			source, err := w.readDisk(name)
			if err != nil {
				return err
			}
			target, _, err := w.diskTarget(disk, source, spec)
			if err != nil {
				return err
			}
			// A disk that stays on its datastore is not converted either.
			if target.name.datastore == source.name.datastore {
				continue
			}
			target.name = w.freeDiskName(m.config, target.name.datastore)
			if err := w.copyDisk(source, target); err != nil {
				return err
			}
			moved[name] = target.name.String()
			w.onCommit = append(w.onCommit, func() {
				w.moveVolume(name, moved[name])
				if m.deltas[name] {
					delete(m.deltas, name)
					m.deltas[moved[name]] = true
				}
			})
			w.deleteUnusedDisk(name)
		}
	}
	return w.replaceDiskFiles(m, moved)
}

// filesOfDisk lists a disk's chain, and the branches that snapshots have from the same base.
func (m *machine) filesOfDisk(disk *types.VirtualDisk) []string {
	files := chainOf(disk)
	base := files[len(files)-1]
	for _, s := range m.snapshots {
		for _, other := range disksOf(s.config) {
			if chain := chainOf(other); slices.Contains(chain, base) {
				for _, file := range chain {
					files = including(files, file)
				}
			}
		}
	}
	return files
}

func checkLocators(config *vmConfig, spec *types.VirtualMachineRelocateSpec) error {
	for _, locator := range spec.Disk {
		if !is[*types.VirtualDisk](object.VirtualDeviceList(config.Hardware.Device).FindByKey(locator.DiskId)) {
			return invalidArgument("spec.disk.diskId", "the virtual machine has no such disk")
		}
	}
	return nil
}

// diskTarget says on which datastore, in which provisioning and by which move type a relocate spec wants a disk file.
func (w *world) diskTarget(disk *types.VirtualDisk, source diskFile, spec *types.VirtualMachineRelocateSpec) (target diskFile, moveType string, err error) {
	target, moveType = source, spec.DiskMoveType
	datastore := spec.Datastore
	if spec.Transform != "" {
		target.thin, target.eager = spec.Transform == types.VirtualMachineRelocateTransformationSparse, false
	}
	for _, locator := range spec.Disk {
		if locator.DiskId != disk.Key {
			continue
		}
		datastore, moveType = &locator.Datastore, cmp.Or(locator.DiskMoveType, moveType)
		if flat, ok := locator.DiskBackingInfo.(*flatBacking); ok {
			target.thin, target.eager = valueOf(flat.ThinProvisioned), valueOf(flat.EagerlyScrub)
		}
	}
	if moveType != "" && !slices.Contains(types.VirtualMachineRelocateDiskMoveOptions("").Strings(), moveType) {
		return target, "", invalidArgument("spec.diskMoveType", "no such type")
	}
	if datastore != nil {
		target.name.datastore, err = lookup[*simulator.Datastore](w, *datastore)
	}
	return target, moveType, err
}
