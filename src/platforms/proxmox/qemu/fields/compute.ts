import type { VmSpec } from '../../../../guests/vm/spec.ts';
import { formatSize, MiB, TiB } from '../../../../schema/units.ts';
import { listOf } from '../../../shared/rows.ts';
import { checkWholeMiB } from '../../guest/fields.ts';
import type { Properties } from '../../properties.ts';
import { canPlug, type ProxmoxFacts, type VmFieldRules } from '../facts.ts';
import { COMPUTE_FEATURES, hotplugOf, setHotplug, switchHotplug } from './hotplug.ts';

// With memory hot-plug Proxmox takes no ceiling: it allows what the host's CPU can address, up to this.
const MOST_MEMORY = 4 * TiB;
const DEFAULT_CPU = 'kvm64';

function socketsOf(config: Properties): number {
  return config.number('sockets', config.number('smp', 1));
}

function cpuSlotsOf(config: Properties): number {
  return socketsOf(config) * config.number('cores', 1);
}

function cpusOf(config: Properties): number {
  return config.number('vcpus', cpuSlotsOf(config));
}

function cpuSlotsIn({ vm }: VmSpec): number {
  return Math.max(vm.cpus, vm.max_cpus);
}

/** Each of the three counts depends on the others, so all are written together. */
function writeCpus(config: Properties, desired: VmSpec): void {
  const { cpus, cpu_sockets: sockets } = desired.vm;
  const slots = cpuSlotsIn(desired);
  const before = config.inEffect ?? config;
  const wasPluggable = hotplugOf(before).includes('cpu');
  // A guest that has just used up its room keeps the feature, since dropping it would need a restart.
  const isPluggable = slots > cpus || (wasPluggable && slots === cpuSlotsOf(before));
  config.put('sockets', sockets, before.has('smp') ? undefined : 1);
  config.put('cores', slots / sockets, 1);
  config.put('vcpus', cpus, isPluggable ? undefined : slots);
  switchHotplug(config, 'cpu', isPluggable);
}

/** Without the key the balloon device stays, idle, so that ballooning can be turned on again live. */
function writeBalloon(config: Properties, { vm }: VmSpec): void {
  config.put('balloon', vm.min_memory / MiB || (vm['proxmox.balloon'] ? undefined : 0));
}

/** The nearest sizes that Proxmox's modules add up to: 1 GiB, then 32 of 512 MiB, 32 of 1 GiB, and so on. */
export function pluggableSizes(bytes: number): { below: number; above: number } {
  let [below, above] = [1024 * MiB, 1024 * MiB];
  for (let module = 0; above < bytes; module++)
    [below, above] = [above, above + 512 * MiB * 2 ** Math.floor(module / 32)];
  return { below: above === bytes ? bytes : below, above };
}

export function isPluggableSize(bytes: number): boolean {
  return pluggableSizes(bytes).above === bytes;
}

function growsLive(facts: ProxmoxFacts, running: VmSpec, { vm }: VmSpec): boolean {
  return canPlug(facts, 'memory') && vm.memory > running.vm.memory && isPluggableSize(vm.memory);
}

export const computeRules = {
  cpus: {
    keys: ['cores', 'vcpus'],
    needs: ['VM.Config.CPU'],
    read: ({ config }) => cpusOf(config),
    write: (config, _, { desired }) => writeCpus(config, desired),
    impact: {
      when: 'when growing, up to `max_cpus`',
      live: ({ from, to, facts, running, desired }) =>
        canPlug(facts, 'cpu') && to > from && cpuSlotsIn(desired) === cpuSlotsIn(running),
      // With hot-plug on, Proxmox would pull CPUs out of the guest at once instead of storing the change.
      offline: ({ from, to, facts }) => canPlug(facts, 'cpu') && to < from,
    },
  },
  max_cpus: {
    keys: [],
    needs: ['VM.Config.CPU', 'VM.Config.HWType'],
    read: ({ config }) =>
      hotplugOf(config).includes('cpu') && cpusOf(config) < cpuSlotsOf(config) ? cpuSlotsOf(config) : 0,
    write: (config, _, { desired }) => writeCpus(config, desired),
    impact: 'restart',
  },
  cpu_sockets: {
    keys: ['sockets', 'smp'],
    needs: ['VM.Config.CPU'],
    read: ({ config }) => socketsOf(config),
    write: (config, _, { desired }) => writeCpus(config, desired),
    impact: 'restart',
  },
  cpu_model: {
    keys: ['cpu'],
    needs: ['VM.Config.CPU'],
    initial: 'x86-64-v2-AES',
    read: ({ config }) => config.inner('cpu', 'cputype').text('cputype', DEFAULT_CPU),
    write: (config, model) =>
      config.edit('cpu', 'cputype', (cpu) =>
        cpu.put('cputype', model || DEFAULT_CPU, cpu.entries().length > 1 ? undefined : DEFAULT_CPU),
      ),
    same: (wanted, found) => wanted === '' && found === DEFAULT_CPU,
    check: (model) =>
      /^[\w.+-]*$/.test(model) ? undefined : 'Write one model, such as "host". Flags go in proxmox.cpu_flags.',
    impact: 'restart',
  },
  'proxmox.cpu_flags': {
    keys: [],
    needs: ['VM.Config.CPU'],
    read: ({ config }) => listOf(config.inner('cpu', 'cputype').get('flags')).sort(),
    write: (config, flags) =>
      config.edit('cpu', 'cputype', (cpu) => {
        cpu.put('flags', flags.join(';') || undefined);
        if (flags.length > 0) cpu.put('cputype', cpu.text('cputype', DEFAULT_CPU));
      }),
    impact: 'restart',
  },
  memory: {
    keys: ['memory'],
    needs: ['VM.Config.Memory'],
    read: ({ config }) => config.inner('memory', 'current').number('current', 512) * MiB,
    write: (config, bytes) => config.edit('memory', 'current', (memory) => memory.put('current', bytes / MiB)),
    check: checkWholeMiB,
    impact: {
      when: 'when growing, up to `max_memory`',
      live: ({ facts, running, desired }) => growsLive(facts, running, desired),
      // With hot-plug on, Proxmox would unplug or round modules at once instead of storing the change.
      offline: ({ facts }) => canPlug(facts, 'memory'),
    },
  },
  max_memory: {
    keys: [],
    needs: ['VM.Config.CPU', 'VM.Config.HWType'],
    read: ({ config }) => (hotplugOf(config).includes('memory') ? MOST_MEMORY : 0),
    write(config, ceiling, { desired }) {
      const hasRoom = ceiling > desired.vm.memory;
      switchHotplug(config, 'memory', hasRoom);
      config.put('numa', hasRoom || desired.vm['proxmox.numa'], false);
    },
    same: (wanted, found, { desired: { vm } }) =>
      found === MOST_MEMORY && (wanted > vm.memory || (wanted === vm.memory && isPluggableSize(wanted))),
    check: (bytes) => (bytes > MOST_MEMORY ? `Proxmox VE allows up to "${formatSize(MOST_MEMORY)}".` : undefined),
    impact: 'restart',
  },
  min_memory: {
    keys: ['balloon'],
    needs: ['VM.Config.Memory'],
    read: ({ config }) => config.number('balloon') * MiB,
    write: (config, _, { desired }) => writeBalloon(config, desired),
    check: checkWholeMiB,
    impact: {
      when: 'unless the VM was given no balloon device',
      live: ({ to, facts, running, desired }) =>
        !facts.hasNoBalloon &&
        (to > 0 || desired.vm['proxmox.balloon']) &&
        (to <= running.vm.memory || growsLive(facts, running, desired)),
    },
  },
  'proxmox.balloon': {
    keys: [],
    needs: ['VM.Config.Memory'],
    read: ({ config }) => config.get('balloon') !== '0',
    write: (config, _, { desired }) => writeBalloon(config, desired),
    same: (_, found, { desired }) => found && desired.vm.min_memory > 0,
    impact: 'restart',
  },
  'proxmox.numa': {
    keys: ['numa'],
    needs: ['VM.Config.CPU'],
    read: ({ config }) => (hotplugOf(config).includes('memory') ? undefined : config.flag('numa')),
    write: (config, isOn) => config.put('numa', isOn || hotplugOf(config).includes('memory'), false),
    impact: { when: 'with `max_memory`, where it changes nothing', live: ({ facts }) => canPlug(facts, 'memory') },
  },
  'proxmox.hotplug': {
    keys: ['hotplug'],
    needs: ['VM.Config.HWType'],
    read: ({ config }) =>
      (['cloudinit', 'disk', 'network', 'usb'] as const).filter((feature) => hotplugOf(config).includes(feature)),
    write: (config, features) =>
      setHotplug(config, [...features, ...hotplugOf(config).filter((each) => COMPUTE_FEATURES.includes(each))]),
    impact: {
      when: 'without `max_cpus` and `max_memory`',
      live: ({ facts, desired: { vm } }) =>
        !COMPUTE_FEATURES.some((each) => canPlug(facts, each)) && vm.max_cpus <= vm.cpus && vm.max_memory <= vm.memory,
    },
  },
} satisfies Partial<VmFieldRules>;
