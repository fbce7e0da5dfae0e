// Guest customization, which VMware Tools carry out at the next start.

import type { Nic, VmSettings, VmSpec } from '../../../../guests/vm/spec.ts';
import { staticAddress } from '../../../../schema/addresses.ts';
import type { Problem } from '../../../../schema/problem.ts';
import type { VmChangeSet } from '../../../vm-driver.ts';
import type { Client } from '../../wire/client.ts';
import { type Data, dataAt, flagAt, numberAt, type Ref, textAt } from '../../wire/data.ts';
import { editAfresh, runOnVm } from '../edit.ts';
import { awaitsCustomization } from '../guest.ts';
import { type Machine, reread } from '../machine.ts';
import type { Reconfiguration } from '../reconfiguration.ts';
import { changesAddresses } from './notes.ts';

const LONGEST_HOSTNAME = { linux: 63, windows: 15 };
const WINDOWS_UTC = 85;

const WINDOWS_ONLY = [
  'admin_password',
  'product_key',
  'full_name',
  'organization',
  'workgroup',
  'join_domain',
  'domain_user',
  'domain_password',
  'domain_ou',
  'run_once',
] as const;

type Customize = {
  [K in keyof VmSettings as K extends `vsphere.customize.${infer Name}` ? Name : never]: VmSettings[K];
};

function settingsIn(vm: VmSettings): Customize {
  const own = Object.entries(vm).filter(([key]) => key.startsWith('vsphere.customize.'));
  return Object.fromEntries(own.map(([key, value]) => [key.split('.')[2], value])) as Customize;
}

function hostnameFor(vm: VmSettings): string {
  const [first = ''] = vm.name.split('.');
  return vm['vsphere.customize.hostname'] || first.replace(/[^a-z0-9]+/gi, '-').replace(/^-|-$/g, '') || 'vm';
}

export function customizationProblems({ vm }: VmSpec): Problem[] {
  const settings = settingsIn(vm);
  const { os } = settings;
  if (!os) return [];
  const isSet = (key: keyof Customize): boolean => settings[key].length > 0;
  const isWindows = os === 'windows';
  const checks: [key: keyof Customize, failed: boolean, message: string][] = [
    ...WINDOWS_ONLY.map((key): [keyof Customize, boolean, string] => [
      key,
      !isWindows && isSet(key),
      'Only Windows takes this. Remove it.',
    ]),
    [
      'os',
      isWindows !== (vm['vsphere.guest_id'] ? vm['vsphere.guest_id'].startsWith('win') : vm.os === 'windows'),
      `The VM's guest type is not ${os}, so vSphere would refuse this. Set os = "${os}" on the VM too.`,
    ],
    ['script', isWindows && isSet('script'), 'Only Linux takes this. Use run_once.'],
    [
      'hostname',
      hostnameFor(vm).length > LONGEST_HOSTNAME[os],
      `The guest takes up to ${LONGEST_HOSTNAME[os]} characters. Set a shorter hostname.`,
    ],
    [
      'time_zone',
      isWindows && !/^\d*$/.test(settings.time_zone),
      'Windows takes Microsoft\'s index, such as "85" for UTC.',
    ],
    ['workgroup', isSet('join_domain') && isSet('workgroup'), 'A guest is in a workgroup or in a domain. Keep one.'],
    ['domain_user', isSet('join_domain') && !isSet('domain_user'), 'Joining a domain needs an account. Set this.'],
    [
      'domain_password',
      isSet('join_domain') && !isSet('domain_password'),
      'Joining a domain needs a password. Set this, or its write-only twin.',
    ],
    [
      'run_once',
      isWindows && isSet('run_once') && !isSet('admin_password'),
      'The automatic logon that runs these needs admin_password.',
    ],
  ];
  return checks
    .filter(([, failed]) => failed)
    .map(([key, , message]) => ({ path: ['vsphere', 'customize', key], message }));
}

/** Sysprep runs once. A Linux guest is customized again for new addresses, and so is any that has not yet booted. */
export function customizes(machine: Machine, { changes, desired, isNew }: VmChangeSet): boolean {
  const os = desired.vm['vsphere.customize.os'];
  if (os === '' || !machine.isOff) return false;
  if (isNew || (awaitsCustomization(machine) && changes.some(({ part }) => part === 'nics'))) return true;
  return os === 'linux' && changesAddresses(changes, desired);
}

export async function customize(client: Client, vm: Ref, desired: VmSpec, signal: AbortSignal): Promise<void> {
  const machine = await reread(client, vm, signal);
  if (awaitsCustomization(machine)) await editAfresh(client, vm, (edit) => withdrawPending(edit, desired), signal);
  await runOnVm(client, vm, 'CustomizeVM_Task', { spec: customizationSpec(machine, desired) }, signal);
}

/** vSphere takes no new customization while one is still to run. */
function withdrawPending(edit: Reconfiguration, { nics }: VmSpec): void {
  edit.extraConfig.set('tools.deployPkg.fileName', '');
  // That one took the links down, and the next would take them for links that are meant to stay down.
  for (const [slot, nic] of edit.machine.slots.nics) {
    const link = dataAt(nic, 'connectable');
    if (link && nics[slot]?.connected && !flagAt(link, 'startConnected'))
      edit.edit(nic).connectable = { ...link, startConnected: true };
  }
}

function customizationSpec(machine: Machine, desired: VmSpec): Data {
  const settings = settingsIn(desired.vm);
  const name = { $type: 'CustomizationFixedName', name: hostnameFor(desired.vm) };
  const isWindows = settings.os === 'windows';
  // Windows takes name servers for each adapter, Linux for the whole guest.
  const perAdapter = isWindows ? { dnsServerList: settings.dns_servers, dnsDomain: settings.domain || undefined } : {};
  return {
    options: isWindows ? { $type: 'CustomizationWinOptions', changeSID: true, deleteAccounts: false } : undefined,
    identity: isWindows ? sysprep(settings, name) : linuxPrep(settings, name),
    globalIPSettings: { dnsSuffixList: settings.dns_suffixes, dnsServerList: settings.dns_servers },
    nicSettingMap: inPciOrder(machine).map(([slot, nic]) => ({
      macAddress: textAt(nic, 'macAddress'),
      adapter: { ...ipSettings(desired.nics[slot]), ...perAdapter },
    })),
  };
}

/** vCenter 7 insists on this order even with MACs given. A NIC that has never run gets its place after the others. */
function inPciOrder({ slots }: Machine): [string, Data][] {
  const place = (nic: Data): number => numberAt(nic, 'slotInfo', 'pciSlotNumber') ?? Number.MAX_SAFE_INTEGER;
  return [...slots.nics].sort(([, a], [, b]) => place(a) - place(b));
}

function linuxPrep(settings: Customize, hostName: Data): Data {
  return {
    $type: 'CustomizationLinuxPrep',
    hostName,
    domain: settings.domain || 'localdomain',
    timeZone: settings.time_zone || 'Etc/UTC',
    hwClockUTC: true,
    scriptText: settings.script || undefined,
  };
}

function sysprep(settings: Customize, computerName: Data): Data {
  const password = (value: string): Data | undefined => (value ? { value, plainText: true } : undefined);
  const runsCommands = settings.run_once.length > 0;
  return {
    $type: 'CustomizationSysprep',
    guiUnattended: {
      password: password(settings.admin_password),
      timeZone: Number(settings.time_zone || WINDOWS_UTC),
      autoLogon: runsCommands,
      autoLogonCount: 1,
    },
    userData: {
      fullName: settings.full_name || 'Administrator',
      orgName: settings.organization || 'Organization',
      computerName,
      productId: settings.product_key,
    },
    guiRunOnce: runsCommands ? { commandList: settings.run_once } : undefined,
    identification: settings.join_domain
      ? {
          joinDomain: settings.join_domain,
          domainAdmin: settings.domain_user,
          domainAdminPassword: password(settings.domain_password),
          domainOU: settings.domain_ou || undefined,
        }
      : { joinWorkgroup: settings.workgroup || 'WORKGROUP' },
  };
}

function netmask(prefix: number): string {
  return [0, 8, 16, 24].map((taken) => 256 - 2 ** (8 - Math.min(8, Math.max(0, prefix - taken)))).join('.');
}

function ipSettings(nic: Nic | undefined): Data {
  const [v4, v6] = [nic?.['ipv4.address'] ?? '', nic?.['ipv6.address'] ?? ''];
  const prefix = (address: string): number => Number(address.split('/')[1]);
  const ipv4 = staticAddress(v4)
    ? {
        ip: { $type: 'CustomizationFixedIp', ipAddress: staticAddress(v4) },
        subnetMask: netmask(prefix(v4)),
        gateway: nic?.['ipv4.gateway'] || undefined,
      }
    : { ip: { $type: 'CustomizationDhcpIpGenerator' } };
  if (!v6) return ipv4;
  const ip = staticAddress(v6)
    ? { $type: 'CustomizationFixedIpV6', ipAddress: staticAddress(v6), subnetMask: prefix(v6) }
    : { $type: v6 === 'dhcp' ? 'CustomizationDhcpIpV6Generator' : 'CustomizationAutoIpV6Generator' };
  return { ...ipv4, ipV6Spec: { ip, gateway: nic?.['ipv6.gateway'] || undefined } };
}
