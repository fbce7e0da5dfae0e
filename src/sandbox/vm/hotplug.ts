import { fail } from '../errors.ts';
import type { Job } from '../job.ts';
import { type Properties, specFor, splitList } from '../schema/spec.ts';
import { CLOUD_INIT_OPTIONS } from '../schema/vm-options.ts';
import { hasBridge, mtuProblem, vlanProblem } from './bridges.ts';
import { maxCpusOf, memoryOf, parseOption } from './config.ts';
import { retire } from './disks.ts';
import { bootOrder, isCloudInit, isDriveSlot, parseDrive } from './drives.ts';
import { cooperates } from './guest.ts';
import { checkMapping } from './host-devices.ts';
import type { Config, Vm } from './state.ts';

/** One key of a running VM. */
interface Change {
  job: Job;
  vm: Vm;
  key: string;
  features: Set<string>;
}

export const STATIC_MEMORY = 1024;
const MODULES_OF_ONE_SIZE = 32;
const METADATA =
  /^(description|hookscript|lock|migrate_\w+|name|onboot|protection|shares|startup|tags|vmstatestorage)$/;
const COLD_DISK_OPTIONS = ['aio', 'cache', 'discard', 'iothread', 'product', 'queues', 'ro', 'ssd', 'vendor'];
const REPLUG_NIC_OPTIONS = ['model', 'macaddr', 'queues', 'mtu'];

export function hotplugFeatures({ hotplug = '1' }: Config): Set<string> {
  return new Set(splitList(hotplug === '1' ? 'network,disk,usb' : hotplug));
}

export function isAlwaysLive(key: string): boolean {
  return METADATA.test(key) || /^cpu(limit|units)$/.test(key) || specFor(CLOUD_INIT_OPTIONS, key) !== undefined;
}

/** The sizes that whole modules can make around the wanted one, and the size of the module between them. */
export function moduleBounds(wanted: number): { below: number; above: number; module: number } {
  let total = STATIC_MEMORY;
  let module = 512;
  for (let count = 1; total + module <= wanted; count++) {
    total += module;
    if (count % MODULES_OF_ONE_SIZE === 0) module *= 2;
  }
  return { below: total, above: total === wanted ? total : total + module, module };
}

function differ(options: string[], a: Properties, b: Properties): boolean {
  return options.some((option) => a[option] !== b[option]);
}

/** Removing a device needs the guest's consent. */
async function awaitRelease({ job, vm }: Change, refusal: string): Promise<void> {
  const released = (): boolean => cooperates(job.cluster, vm, 'refusesUnplug');
  if (!(await job.cluster.time.until(released, 6, job.signal))) fail(refusal);
}

async function releaseDevice(change: Change): Promise<void> {
  const { key, vm } = change;
  if (isDriveSlot(key) && bootOrder(vm.config.boot).includes(key)) fail(`can't unplug bootdisk '${key}'`);
  if (/^(ide|sata)/.test(key)) fail(`can't unplug device '${key}'`);
  // A SCSI disk goes without asking, but a controller of its own does not.
  if (key.startsWith('scsi') && vm.config.scsihw !== 'virtio-scsi-single') return;
  await awaitRelease(
    change,
    `error on hot-unplugging device '${key.replace('scsi', 'virtioscsi')}' - still busy in guest?`,
  );
}

function usbIsLive({ vm, features }: Change): boolean {
  const version = /-(\d+\.\d+)/.exec(vm.config.machine ?? '')?.[1];
  return features.has('usb') && Number(version ?? 10) >= 7.1 && /^(l26|win(8|10|11))$/.test(vm.config.ostype ?? '');
}

/** Whether the key could be deleted from the running VM. */
export async function unplug(change: Change): Promise<boolean> {
  const { vm, key, features } = change;
  if (isAlwaysLive(key)) return true;
  if (key === 'hotplug') return !features.has('cpu') && !features.has('memory');
  if (key === 'tablet') return features.has('usb');
  if (key === 'balloon') return vm.config.balloon !== '0';
  if (/^usb\d/.test(key)) return usbIsLive(change);
  if (key === 'vcpus') return (await plugCpus(change, String(maxCpusOf(vm.config)))) !== undefined;
  if (key === 'memory') return (await plugMemory(change, '512')) !== undefined;
  const removable = /^net\d/.test(key) ? features.has('network') : /^(scsi|virtio)\d/.test(key) && features.has('disk');
  if (removable) await releaseDevice(change);
  return removable;
}

/** The value that the running VM now has, or nothing if the change stays pending. */
export async function plug(change: Change, value: string): Promise<string | undefined> {
  const { job, vm, key, features } = change;
  const old = vm.config[key];
  const liveIf = (live: boolean): string | undefined => (live ? value : undefined);
  if (isAlwaysLive(key)) return value;
  if (key === 'hotplug') return liveIf(!/cpu|memory/.test(`${value} ${old}`));
  if (key === 'tablet') return liveIf(features.has('usb'));
  if (key === 'balloon') return liveIf((old === '0') === (value === '0'));
  if (key === 'agent') {
    const fixed = ['enabled', 'type', 'freeze-fs'];
    return liveIf(old !== undefined && old !== '0' && !differ(fixed, parseOption(key, old), parseOption(key, value)));
  }
  if (key === 'vcpus') return plugCpus(change, value);
  if (key === 'memory') return plugMemory(change, value);
  if (/^usb\d/.test(key) && usbIsLive(change)) {
    checkMapping(job, key, parseOption(key, value));
    return value;
  }
  if (/^net\d/.test(key)) return liveIf(await plugNic(change, parseOption(key, value)));
  return liveIf(isDriveSlot(key) && (await plugDrive(change, value)));
}

async function plugCpus(change: Change, value: string): Promise<string | undefined> {
  const { config } = change.vm;
  if (!change.features.has('cpu')) return undefined;
  const current = Number(config.vcpus ?? maxCpusOf(config));
  if (Number(value) > maxCpusOf(config)) fail("you can't add more vcpus than maxcpus");
  if (Number(value) < current) {
    await awaitRelease(change, `400 Parameter verification failed. vcpus: error unplugging cpu${current}`);
  }
  return value;
}

/** Memory moves by whole modules, and the configuration silently gets the size that results. */
async function plugMemory(change: Change, value: string): Promise<string | undefined> {
  if (!change.features.has('memory')) return undefined;
  const wanted = memoryOf(value);
  const current = memoryOf(change.vm.config.memory);
  if (wanted === current) return value;
  if (wanted < STATIC_MEMORY) {
    fail(`memory can't be lower than ${STATIC_MEMORY} MB at /usr/share/perl5/PVE/QemuServer/Memory.pm line 219.`);
  }
  if (wanted > current) return String(moduleBounds(wanted).above);
  await awaitRelease(change, '400 Parameter verification failed. dimm0: error unplug memory module');
  return String(moduleBounds(wanted).below);
}

async function plugNic(change: Change, nic: Properties): Promise<boolean> {
  const { job, vm, key, features } = change;
  const leaveUnplugged = (problem: string | undefined): void => {
    if (vm.process)
      vm.process.unplugged = [
        ...(vm.process.unplugged ?? []).filter((each) => each !== key),
        ...(problem ? [key] : []),
      ];
    if (problem) fail(problem);
  };
  const old = vm.config[key] ? parseOption(key, vm.config[key]) : undefined;
  const bridgeIsMissing = nic.bridge !== undefined && !hasBridge(job.cluster, nic.bridge);
  if (old?.bridge && nic.bridge && !differ(REPLUG_NIC_OPTIONS, old, nic)) {
    if (bridgeIsMissing) fail(`interface ${nic.bridge} does not exist`);
    if (differ(['bridge', 'tag', 'trunks', 'firewall'], old, nic)) leaveUnplugged(vlanProblem(job.cluster, nic));
    return true;
  }
  if (!features.has('network')) return false;
  if (old) await releaseDevice(change);
  if (bridgeIsMissing) {
    const script = '/usr/libexec/qemu-server/pve-bridge-hotplug';
    fail(`VM ${vm.id} qmp command 'netdev_add' failed - network script ${script} failed with status 512`);
  }
  leaveUnplugged(vlanProblem(job.cluster, nic) ?? mtuProblem(job.cluster, key, nic));
  return true;
}

async function plugDrive(change: Change, value: string): Promise<boolean> {
  const { job, vm, key, features } = change;
  if (/^(efidisk|tpmstate)/.test(key)) return false;
  const drive = parseDrive(key, value);
  const stored = vm.config[key];
  if (stored) {
    const old = parseDrive(key, stored);
    if ((old.media ?? 'disk') !== (drive.media ?? 'disk')) fail('unable to change media type');
    if (old.media === 'cdrom') {
      if (drive.file === 'none' && isCloudInit(old)) await retire(job, vm, old);
      return true;
    }
    if (old.file === drive.file) return !differ(COLD_DISK_OPTIONS, old, drive);
    if (!features.has('disk')) return false;
    await releaseDevice(change);
    await retire(job, vm, old);
  }
  return features.has('disk') && !/^(ide|sata)/.test(key);
}
