package main

import (
	"fmt"
	"net/netip"
	"regexp"
	"slices"
	"strings"

	"github.com/vmware/govmomi/vim25/types"
)

const (
	customizationPending   = types.GuestInfoCustomizationStatusTOOLSDEPLOYPKG_PENDING
	customizationSucceeded = types.GuestInfoCustomizationStatusTOOLSDEPLOYPKG_SUCCEEDED
	customizationFailed    = types.GuestInfoCustomizationStatusTOOLSDEPLOYPKG_FAILED
)

// pendingKey names the package that the next boot runs. tools.pendingCustomization mirrors it, and emptying it cancels the run.
const pendingKey = "tools.deployPkg.fileName"

func setPendingCustomization(config *vmConfig, file string) {
	applyExtraConfig(config, []types.BaseOptionValue{&types.OptionValue{Key: pendingKey, Value: file}})
	config.Tools.PendingCustomization = file
}

func init() {
	handleVM(func(w *world, m *machine, request *types.CustomizeVM_Task) error {
		switch {
		case w.esxi || m.config.Template:
			return notSupported("customization needs vCenter, and a virtual machine that is no template")
		case m.running():
			return wrongPowerState(m.power, poweredOff, "customization needs it off")
		}
		if err := m.prepareCustomization(&request.Spec); err != nil {
			return err
		}
		w.reconfigured(m, m.config)
		return nil
	})
}

// prepareCustomization checks a spec and leaves it for the next boot.
func (m *machine) prepareCustomization(spec *types.CustomizationSpec) error {
	if m.guest.lacksTools {
		return refuse(&types.UncustomizableGuest{}, "Tools is not installed in the guest operating system.")
	}
	if m.config.Tools.PendingCustomization != "" {
		return refuse(&types.CustomizationPending{}, "The guest operating system has a pending customization.")
	}
	if _, err := customizedHostname(spec, m.config); err != nil {
		return err
	}
	if _, err := customizedInterfaces(spec, m.config); err != nil {
		return err
	}
	m.config = deepCopy(m.config)
	setPendingCustomization(m.config, "imcf-"+m.object.Self.Value)
	m.guest.customization, m.guest.customizationStatus = spec, customizationPending
	return nil
}

func (w *world) runCustomization(m *machine) {
	g := &m.guest
	w.post(m, &types.CustomizationStartedEvent{})
	// The NICs may have changed since the spec was accepted.
	interfaces, err := customizedInterfaces(g.customization, m.config)
	g.interfaces = interfaces
	g.hostname, _ = customizedHostname(g.customization, m.config)
	if prep, ok := g.customization.Identity.(*types.CustomizationCloudinitPrep); ok {
		err = g.runCloudInit(prep.Metadata, "", nicsOf(m.config))
	}
	if err != nil {
		g.customizationStatus = customizationFailed
		w.post(m, &types.CustomizationNetworkSetupFailed{})
		return
	}
	g.customizationStatus = customizationSucceeded
	w.post(m, &types.CustomizationSucceeded{})
}

func customizedHostname(spec *types.CustomizationSpec, config *vmConfig) (string, error) {
	var generator types.BaseCustomizationName
	limit, windows := 63, is[*types.CustomizationSysprepText](spec.Identity)
	switch identity := spec.Identity.(type) {
	case *types.CustomizationLinuxPrep:
		generator = identity.HostName
	case *types.CustomizationSysprep:
		generator, limit, windows = identity.UserData.ComputerName, 15, true
		join := identity.Identification
		if join.JoinDomain != "" && (join.JoinWorkgroup != "" || join.DomainAdmin == "" || join.DomainAdminPassword == nil) {
			return "", invalidArgument("spec.identity.identification", "joining a domain needs an account and its password, and no workgroup")
		}
	}
	if windows != isWindows(config) {
		return "", refuse(&types.UncustomizableGuest{UncustomizableGuestOS: config.GuestId},
			"Customization of the guest operating system '%s' is not supported with %s.", config.GuestId, typeName(spec.Identity))
	}
	fixed, ok := generator.(*types.CustomizationFixedName)
	if !ok {
		return config.Name, nil
	}
	if len(fixed.Name) > limit || !regexp.MustCompile(`^[A-Za-z0-9-]+$`).MatchString(fixed.Name) {
		return "", invalidArgument("spec.identity.hostName", fmt.Sprintf("it takes up to %d letters, digits and hyphens", limit))
	}
	return fixed.Name, nil
}

// customizedInterfaces binds each mapping to the NIC with its MAC, or else to the NIC in its position.
func customizedInterfaces(spec *types.CustomizationSpec, config *vmConfig) (map[string]addressing, error) {
	cards, interfaces := nicsOf(config), map[string]addressing{}
	if len(spec.NicSettingMap) != len(cards) && !is[*types.CustomizationCloudinitPrep](spec.Identity) {
		return nil, refuse(&types.NicSettingMismatch{NumberOfNicsInSpec: int32(len(spec.NicSettingMap)), NumberOfNicsInVM: int32(len(cards))},
			"The number of network adapter settings in the customization specification does not match the number of network adapters.")
	}
	for i, mapping := range spec.NicSettingMap {
		if mapping.MacAddress != "" {
			i = slices.IndexFunc(cards, func(card *types.VirtualEthernetCard) bool {
				return strings.EqualFold(card.MacAddress, mapping.MacAddress)
			})
		}
		if i < 0 || i >= len(cards) {
			return nil, invalidArgument("spec.nicSettingMap.macAddress", "the virtual machine has no such adapter")
		}
		settings, err := adapterAddressing(mapping.Adapter)
		if err != nil {
			return nil, invalidArgument("spec.nicSettingMap.adapter", err.Error())
		}
		interfaces[cards[i].MacAddress] = settings
	}
	return interfaces, nil
}

func adapterAddressing(adapter types.CustomizationIPSettings) (addressing, error) {
	settings := addressing{dhcp4: is[*types.CustomizationDhcpIpGenerator](adapter.Ip)}
	var addresses []string
	if fixed, ok := adapter.Ip.(*types.CustomizationFixedIp); ok {
		addresses = append(addresses, withMask(fixed.IpAddress, adapter.SubnetMask))
	}
	for _, generator := range valueOf(adapter.IpV6Spec).Ip {
		if fixed, ok := generator.(*types.CustomizationFixedIpV6); ok {
			addresses = append(addresses, fmt.Sprintf("%s/%d", fixed.IpAddress, fixed.SubnetMask))
		} else {
			settings.dhcp6 = true
		}
	}
	for _, address := range addresses {
		prefix, err := netip.ParsePrefix(address)
		if err != nil {
			return settings, fmt.Errorf("%q is not an address with a mask", address)
		}
		settings.static = append(settings.static, prefix)
	}
	return settings, nil
}
