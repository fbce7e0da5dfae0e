package main

import (
	"cmp"
	"log"
	"net"
	"net/netip"
	"slices"

	"github.com/vmware/govmomi/vim25/types"
)

// A guest is the operating system in a VM, as far as VMware Tools would show it.
type guest struct {
	silent          bool
	ignoresShutdown bool
	lacksTools      bool
	refusedStarts   int
	drsHost         string

	booted     bool
	generation int

	hostname   string
	instanceID string
	interfaces map[string]addressing // by MAC; a NIC without an entry uses DHCP

	customization       *types.CustomizationSpec
	customizationStatus types.GuestInfoCustomizationStatus
	injectedAddress     string
}

type addressing struct {
	dhcp4, dhcp6 bool
	static       []netip.Prefix
}

func (g *guest) toolsRunning() bool { return g.booted && !g.silent }

func (g *guest) halt() {
	g.booted = false
	g.generation++
}

func (g *guest) configure(mac string, settings addressing) {
	if g.interfaces == nil {
		g.interfaces = map[string]addressing{}
	}
	g.interfaces[mac] = settings
}

// inject honours the SET.guest.* keys by which govmomi's users fake a guest.
func (g *guest) inject(options []types.BaseOptionValue) {
	for _, option := range options {
		switch value := optionText(option); option.GetOptionValue().Key {
		case "SET.guest.ipAddress":
			g.injectedAddress = value
		case "SET.guest.hostName":
			g.hostname = value
		case "SET.guest.toolsRunningStatus":
			g.silent = value != string(types.VirtualMachineToolsRunningStatusGuestToolsRunning)
		}
	}
}

func (w *world) boot(m *machine) {
	if m.guest.customizationStatus == customizationPending {
		w.runCustomization(m)
	}
	extra := extraConfigOf(m.config)
	if err := m.guest.runCloudInit(extra["guestinfo.metadata"], extra["guestinfo.metadata.encoding"], nicsOf(m.config)); err != nil {
		log.Printf("%s: cloud-init cannot read guestinfo.metadata: %v", m.config.Name, err)
	}
	m.guest.booted = true
	w.publish(m)
}

// addresses are a NIC's, link-local one first. Leases come from 198.18.0.0/15 and 2001:db8::/64, and stay with the MAC.
func (w *world) addresses(m *machine, card *types.VirtualEthernetCard) []netip.Prefix {
	if !m.guest.booted || !card.Connectable.Connected {
		return nil
	}
	mac, _ := net.ParseMAC(card.MacAddress)
	linkLocal := [16]byte{0xfe, 0x80, 8: mac[0] ^ 2, mac[1], mac[2], 0xff, 0xfe, mac[3], mac[4], mac[5]}
	all := []netip.Prefix{netip.PrefixFrom(netip.AddrFrom16(linkLocal), 64)}
	if injected, err := netip.ParseAddr(m.guest.injectedAddress); err == nil && card == nicsOf(m.config)[0] {
		return append(all, netip.PrefixFrom(injected, 24))
	}
	settings, configured := m.guest.interfaces[card.MacAddress]
	all = append(all, settings.static...)
	w.dhcp[card.MacAddress] = cmp.Or(w.dhcp[card.MacAddress], len(w.dhcp)+10)
	high, low := byte(w.dhcp[card.MacAddress]>>8), byte(w.dhcp[card.MacAddress])
	if settings.dhcp4 || !configured {
		all = append(all, netip.PrefixFrom(netip.AddrFrom4([4]byte{198, 18, high, low}), 15))
	}
	if settings.dhcp6 || !configured {
		all = append(all, netip.PrefixFrom(netip.AddrFrom16([16]byte{0x20, 0x01, 0x0d, 0xb8, 14: high, low}), 64))
	}
	return all
}

func (w *world) guestInfo(m *machine) *types.GuestInfo {
	info := &types.GuestInfo{
		ToolsStatus:          types.VirtualMachineToolsStatusToolsNotRunning,
		ToolsRunningStatus:   string(types.VirtualMachineToolsRunningStatusGuestToolsNotRunning),
		GuestState:           "notRunning",
		GuestOperationsReady: types.NewBool(m.guest.toolsRunning()),
	}
	if status := m.guest.customizationStatus; status != "" {
		info.CustomizationInfo = &types.GuestInfoCustomizationInfo{CustomizationStatus: string(status)}
	}
	if m.guest.lacksTools {
		info.ToolsStatus = types.VirtualMachineToolsStatusToolsNotInstalled
		info.ToolsVersionStatus2 = string(types.VirtualMachineToolsVersionStatusGuestToolsNotInstalled)
	}
	if !m.guest.toolsRunning() {
		return info
	}
	info.ToolsStatus = types.VirtualMachineToolsStatusToolsOk
	info.ToolsRunningStatus = string(types.VirtualMachineToolsRunningStatusGuestToolsRunning)
	info.GuestState, info.GuestId, info.HostName = "running", m.config.GuestId, cmp.Or(m.guest.hostname, "localhost")
	for _, card := range nicsOf(m.config) {
		nic := types.GuestNicInfo{
			Network: w.networkName(card), MacAddress: card.MacAddress, Connected: card.Connectable.Connected,
			DeviceConfigId: card.Key, IpConfig: &types.NetIpConfigInfo{},
		}
		for _, prefix := range w.addresses(m, card) {
			address := prefix.Addr().String()
			nic.IpAddress = append(nic.IpAddress, address)
			nic.IpConfig.IpAddress = append(nic.IpConfig.IpAddress,
				types.NetIpConfigInfoIpAddress{IpAddress: address, PrefixLength: int32(prefix.Bits()), State: "preferred"})
			if prefix.Addr().Is4() {
				info.IpAddress = cmp.Or(info.IpAddress, address)
			}
		}
		// Tools promise no order, so a client that counts on one should fail here.
		info.Net = slices.Insert(info.Net, 0, nic)
	}
	return info
}
