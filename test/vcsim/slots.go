package main

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/vmware/govmomi/object"
	"github.com/vmware/govmomi/vim25/types"
)

// A bus is a kind of storage controller, with the limits and the device keys that vSphere gives it.
type bus struct {
	name          string
	controllerKey int32
	deviceKey     int32
	controllers   int32
	units         int32
	firstPCIUnit  int32
}

var (
	ide  = &bus{"ide", 200, 3000, 2, 2, 0}
	scsi = &bus{"scsi", 1000, 2000, 4, 16, 3}
	sata = &bus{"sata", 15000, 16000, 4, 30, 24}
	nvme = &bus{"nvme", 31000, 32000, 4, 15, 30}
)

const (
	pciController = 100
	sioController = 400

	scsiControllerUnit = 7
	// A paravirtual controller takes 64 disks; those past the first 16 units have keys of another range.
	paravirtualUnits = 65
	highUnitKey      = 131072
)

func busOf(controller types.BaseVirtualDevice) *bus {
	switch controller.(type) {
	case *types.VirtualIDEController:
		return ide
	case types.BaseVirtualSCSIController:
		return scsi
	case types.BaseVirtualSATAController:
		return sata
	case *types.VirtualNVMEController:
		return nvme
	}
	return nil
}

func busNumber(controller types.BaseVirtualDevice) int32 {
	return controller.(types.BaseVirtualController).GetVirtualController().BusNumber
}

// A series numbers the devices of one kind that hang off a built-in controller.
type series struct {
	label                                   string
	controller, firstKey, firstUnit, length int32
}

func seriesOf(device types.BaseVirtualDevice) (series, bool) {
	switch device.(type) {
	case *types.VirtualSriovEthernetCard:
		return series{"SR-IOV network adapter", pciController, 13100, 36, 10}, true
	case types.BaseVirtualEthernetCard:
		return series{"Network adapter", pciController, 4000, 7, 10}, true
	case *types.VirtualPCIPassthrough:
		return series{"PCI device", pciController, 13000, 18, 16}, true
	case *types.VirtualSerialPort:
		return series{"Serial port", sioController, 9000, 0, 32}, true
	case *types.VirtualFloppy:
		return series{"Floppy drive", sioController, 8000, 0, 2}, true
	case *types.VirtualUSBController:
		return series{"USB controller", pciController, 7000, 22, 1}, true
	case *types.VirtualUSBXHCIController:
		return series{"USB xHCI controller", pciController, 14000, 23, 1}, true
	case *types.VirtualUSB:
		return series{"USB", 0, 41000, 0, 20}, true
	case *types.VirtualTPM:
		return series{"Virtual TPM", 0, 11000, 0, 1}, true
	}
	return series{}, false
}

// seat gives a device the key that its place implies, choosing the first free unit if it names none.
// Keys follow from places, so a removed device's key is reused.
func seat(device types.BaseVirtualDevice, others object.VirtualDeviceList) error {
	base := device.GetVirtualDevice()
	if bus := busOf(device); bus != nil {
		number := busNumber(device)
		if number < 0 || number >= bus.controllers || others.FindByKey(bus.controllerKey+number) != nil {
			return deviceProblem(fmt.Sprintf("%s bus %d is taken or out of range", bus.name, number))
		}
		base.Key, base.ControllerKey = bus.controllerKey+number, pciController
		base.UnitNumber = types.NewInt32(bus.firstPCIUnit + number)
		return nil
	}
	keys, err := keysByUnit(device, others)
	if err != nil {
		return err
	}
	for _, unit := range slices.Sorted(maps.Keys(keys)) {
		if (base.UnitNumber == nil || *base.UnitNumber == unit || *base.UnitNumber == -1) && others.FindByKey(keys[unit]) == nil {
			base.Key, base.UnitNumber = keys[unit], &unit
			return nil
		}
	}
	return deviceProblem("its unit number is taken, reserved or out of range")
}

func keysByUnit(device types.BaseVirtualDevice, others object.VirtualDeviceList) (map[int32]int32, error) {
	base, keys := device.GetVirtualDevice(), map[int32]int32{}
	if series, ok := seriesOf(device); ok {
		if is[*types.VirtualUSB](device) {
			controllers := others.Select(func(d types.BaseVirtualDevice) bool {
				return is[*types.VirtualUSBController](d) || is[*types.VirtualUSBXHCIController](d)
			})
			if len(controllers) == 0 {
				return nil, refuse(&types.MissingController{}, "A USB device needs a USB controller.")
			}
			series.controller = controllers[0].GetVirtualDevice().Key
		}
		base.ControllerKey = series.controller
		for i := range series.length {
			keys[series.firstUnit+i] = series.firstKey + i
		}
		return keys, nil
	}

	cdrom := is[*types.VirtualCdrom](device)
	if !cdrom && !is[*types.VirtualDisk](device) {
		return nil, refuse(&types.DeviceUnsupportedForVmPlatform{}, "The simulator cannot add or move a %s.", typeName(device))
	}
	controller := others.FindByKey(base.ControllerKey)
	bus := busOf(controller)
	switch {
	case bus == nil:
		return nil, refuse(&types.MissingController{}, "Device requires a controller: there is none with key %d.", base.ControllerKey)
	case cdrom && bus != ide && bus != sata:
		return nil, deviceProblem("a CD-ROM drive needs an IDE or SATA controller")
	case !cdrom && base.UnitNumber == nil:
		return nil, deviceProblem("a disk needs a unit number")
	}
	for unit := range bus.units {
		keys[unit] = bus.deviceKey + bus.units*busNumber(controller) + unit
	}
	if is[*types.ParaVirtualSCSIController](controller) {
		for unit := bus.units; unit < paravirtualUnits; unit++ {
			keys[unit] = highUnitKey + 256*busNumber(controller) + unit
		}
	}
	if bus == scsi {
		delete(keys, scsiControllerUnit)
	}
	return keys, nil
}

// describeDevices sorts the devices, labels them and lists each under its controller.
func describeDevices(devices object.VirtualDeviceList) {
	slices.SortFunc(devices, func(a, b types.BaseVirtualDevice) int {
		return cmp.Compare(a.GetVirtualDevice().Key, b.GetVirtualDevice().Key)
	})
	counts := map[string]int{}
	numbered := func(kind string) string {
		counts[kind]++
		return fmt.Sprintf("%s %d", kind, counts[kind])
	}
	for _, device := range devices {
		base, label := device.GetVirtualDevice(), ""
		if series, ok := seriesOf(device); ok {
			label = fmt.Sprintf("%s %d", series.label, base.Key-series.firstKey+1)
		} else if bus := busOf(device); bus != nil && bus != ide {
			label = fmt.Sprintf("%s controller %d", strings.ToUpper(bus.name), busNumber(device))
		} else if is[*types.VirtualDisk](device) {
			label = numbered("Hard disk")
		} else if is[*types.VirtualCdrom](device) {
			label = numbered("CD/DVD drive")
		}
		if label != "" {
			base.DeviceInfo = &types.Description{Label: label, Summary: label}
		}
		if controller, ok := device.(types.BaseVirtualController); ok {
			var keys []int32
			for _, child := range devices {
				if child := child.GetVirtualDevice(); child.ControllerKey == base.Key {
					keys = append(keys, child.Key)
				}
			}
			controller.GetVirtualController().Device = keys
		}
	}
}

func labelOf(device types.BaseVirtualDevice) string {
	if info := device.GetVirtualDevice().DeviceInfo; info != nil {
		return info.GetDescription().Label
	}
	return typeName(device)
}

func devicesOf[T any](config *vmConfig) (found []T) {
	for _, device := range config.Hardware.Device {
		if match, ok := device.(T); ok {
			found = append(found, match)
		}
	}
	return found
}

func hasDevice[T any](config *vmConfig) bool { return len(devicesOf[T](config)) > 0 }

func disksOf(config *vmConfig) []*types.VirtualDisk { return devicesOf[*types.VirtualDisk](config) }

func nicsOf(config *vmConfig) (cards []*types.VirtualEthernetCard) {
	for _, nic := range devicesOf[types.BaseVirtualEthernetCard](config) {
		cards = append(cards, nic.GetVirtualEthernetCard())
	}
	return cards
}
