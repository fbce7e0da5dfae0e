package main

import (
	"bytes"
	"cmp"
	"fmt"
	"io"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/google/uuid"
	"github.com/vmware/govmomi/simulator"
	"github.com/vmware/govmomi/vim25/types"
	"github.com/vmware/govmomi/vmdk"
)

// A diskFile is a VMDK: a descriptor, and an extent that holds only what was uploaded.
// Guests write nothing, so a chain's content is that of its base.
type diskFile struct {
	name        datastorePath
	extent      datastorePath
	capacity    int64
	thin, eager bool
	uuid        string
	parent      string
	// stream marks an uploaded streamOptimized file, which must be converted before a VM can use it.
	stream bool
}

func extentName(descriptor string) string {
	return strings.TrimSuffix(descriptor, ".vmdk") + "-flat.vmdk"
}

func (w *world) readDisk(name string) (diskFile, error) {
	location, err := w.reachable(name)
	if err != nil {
		return diskFile{}, err
	}
	file, err := os.Open(location.local())
	if err != nil {
		return diskFile{}, fileNotFound(name)
	}
	defer file.Close()
	if info, err := vmdk.Seek(file); err == nil {
		return diskFile{name: location, extent: location, capacity: info.Capacity, stream: true}, nil
	}
	descriptor, err := vmdk.ParseDescriptor(io.NewSectionReader(file, 0, 1<<16))
	if err != nil || len(descriptor.Extent) != 1 {
		return diskFile{}, refuse(&types.InvalidDiskFormat{}, "File %s is not a virtual disk.", name)
	}
	disk := diskFile{
		name:     location,
		extent:   location.dir().join(descriptor.Extent[0].Info),
		capacity: descriptor.Capacity(),
		thin:     descriptor.DDB["thinProvisioned"] == "1",
		eager:    descriptor.DDB["eagerlyScrub"] == "1",
		uuid:     cmp.Or(descriptor.DDB["uuid"], uuid.NewSHA1(uuid.NameSpaceURL, []byte(location.String())).String()),
		parent:   descriptor.DDB["parentFileNameHint"],
	}
	if !disk.extent.exists() {
		return diskFile{}, fileNotFound(disk.extent.String())
	}
	return disk, nil
}

func (d diskFile) descriptor() *bytes.Buffer {
	flag := map[bool]string{false: "0", true: "1"}
	descriptor := vmdk.NewDescriptor(vmdk.Extent{Size: d.capacity / vmdk.SectorSize, Info: path.Base(d.extent.path)})
	descriptor.DDB = map[string]string{"uuid": d.uuid, "thinProvisioned": flag[d.thin], "eagerlyScrub": flag[d.eager], "parentFileNameHint": d.parent}
	var text bytes.Buffer
	_ = descriptor.Write(&text)
	return &text
}

// saveDisk rewrites the descriptor of an existing disk.
func (w *world) saveDisk(disk diskFile) error {
	before, err := os.ReadFile(disk.name.local())
	if err != nil {
		return err
	}
	w.undo = append(w.undo, func() { _ = os.WriteFile(disk.name.local(), before, 0o600) })
	return os.WriteFile(disk.name.local(), disk.descriptor().Bytes(), 0o600)
}

func newDiskUUID() string { return "6000C29" + uuid.NewString()[7:] }

func (w *world) createDisk(disk diskFile, content io.Reader) error {
	if path.Ext(disk.name.path) != ".vmdk" {
		return refuse(&types.InvalidDatastorePath{DatastorePath: disk.name.String()}, "Invalid datastore path '%s': a disk's name ends in .vmdk.", disk.name)
	}
	disk.extent, disk.uuid = datastorePath{disk.name.datastore, extentName(disk.name.path)}, cmp.Or(disk.uuid, newDiskUUID())
	if err := w.createFile(disk.name, disk.descriptor()); err != nil {
		return err
	}
	return w.createFile(disk.extent, cmp.Or[io.Reader](content, strings.NewReader("")))
}

// copyDisk makes target with the content of source, which it flattens unless target has a parent too.
func (w *world) copyDisk(source, target diskFile) (err error) {
	for source.parent != "" && target.parent == "" {
		if source, err = w.readDisk(source.parent); err != nil {
			return err
		}
	}
	content, err := os.Open(source.extent.local())
	if err != nil {
		return err
	}
	defer content.Close()
	if !source.stream {
		return w.createDisk(target, content)
	}
	if err := w.createDisk(target, nil); err != nil {
		return err
	}
	return inflate(content, extentName(target.name.local()), target.capacity)
}

// createDelta makes a child of a disk in the given directory, and returns its name.
func (w *world) createDelta(parentName string, directory datastorePath) (string, error) {
	delta, err := w.readDisk(parentName)
	if err != nil {
		return "", err
	}
	stem := regexp.MustCompile(`(-\d{6})?\.vmdk$`).ReplaceAllString(path.Base(delta.name.path), "")
	for i := 1; i == 1 || delta.name.exists(); i++ {
		delta.name = directory.join(fmt.Sprintf("%s-%06d.vmdk", stem, i))
	}
	delta.parent = parentName
	return delta.name.String(), w.createDisk(delta, nil)
}

// freeDiskName picks a name in the VM's directory on a datastore, making the directory if need be.
func (w *world) freeDiskName(config *vmConfig, datastore *simulator.Datastore) datastorePath {
	directory, stem := w.mustPath(config.Files.VmPathName).dir(), fileStem(config)
	directory.datastore = datastore
	w.makeDirectory(directory)
	name := directory.join(stem + ".vmdk")
	for i := 1; name.exists(); i++ {
		name = directory.join(fmt.Sprintf("%s_%d.vmdk", stem, i))
	}
	return name
}

func (d diskFile) remove() {
	_ = os.Remove(d.extent.local())
	_ = os.Remove(d.name.local())
}

// deleteUnusedDisk deletes a disk file when the operation commits, unless some VM still needs it then.
func (w *world) deleteUnusedDisk(name string) {
	w.onCommit = append(w.onCommit, func() {
		if disk, err := w.readDisk(name); err == nil && len(w.usersOf(name)) == 0 {
			disk.remove()
			w.forgetVolume(name)
			if w.mustPath(name).dir().path != volumeDirectory {
				disk.name.dir().removeIfEmpty()
			}
		}
	})
}

func (w *world) usersOf(file string) []*machine {
	return slices.DeleteFunc(w.existingMachines(), func(m *machine) bool { return !slices.Contains(m.diskFiles(), file) })
}

// diskFiles lists every disk file that the VM or its snapshots depend on.
func (m *machine) diskFiles() (files []string) {
	for _, config := range m.configs() {
		for _, file := range chainsOf(config) {
			files = including(files, file)
		}
	}
	return files
}

func chainsOf(config *vmConfig) (files []string) {
	for _, disk := range disksOf(config) {
		files = append(files, chainOf(disk)...)
	}
	return files
}

// chainOf lists a disk's file, then its parents.
func chainOf(disk *types.VirtualDisk) []string {
	files := []string{fileOf(disk).FileName}
	if flat, ok := disk.Backing.(*flatBacking); ok {
		for parent := flat.Parent; parent != nil; parent = parent.Parent {
			files = append(files, parent.FileName)
		}
	}
	return files
}
