import { poll } from '../../shared/waiting.ts';
import type { Task } from '../../task.ts';
import { type Daemon, domainRef } from '../daemon.ts';
import { refuseIfBase } from '../volumes/overlays.ts';
import { CallTimeoutError, ErrorCode, hasCode, ifFound, LibvirtError } from '../wire/errors.ts';
import { MAY_EMULATE, writeAccelerator } from './fields/boot.ts';
import type { Vm } from './observe.ts';
import { powerOf, readStored } from './read.ts';

const Shutdown = { byAgentOrButton: 0, byButton: 1 } as const;
const SUSPENDED_BY_GUEST = 7;
const POLL_MS = 200;
/** A guest that is still booting misses the power button. */
const PRESS_AGAIN_MS = 5000;
const KVM_FAILURE = /failed to initialize kvm|access KVM kernel module|\/dev\/kvm/i;

export async function start(daemon: Daemon, vm: Vm, task: Task): Promise<void> {
  if (vm.power !== 'off') return wake(daemon, vm);
  const written = Object.values(vm.stored.disks ?? {}).flatMap((disk) => (!disk.read_only && disk.volume) || []);
  await refuseIfBase(daemon, written, vm.uuid, 'starting a guest on');
  try {
    await boot(daemon, vm);
  } catch (error) {
    if (!(error instanceof LibvirtError && KVM_FAILURE.test(error.message))) throw error;
    const stored = await readStored(daemon, vm.uuid);
    if (!stored.notes.has(MAY_EMULATE)) throw error;
    daemon.kvmFails = true;
    writeAccelerator(stored, 'emulation');
    await daemon.client.call('domainDefineXml', { xml: stored.serialize() });
    await boot(daemon, vm);
    task.warn(
      'QEMU may not use KVM on this host, so the guest is emulated, which is much slower. Give its user access to ' +
        '/dev/kvm and set libvirt.accelerator = "kvm", or set "emulation" to accept this.',
    );
  }
}

async function boot(daemon: Daemon, vm: Vm): Promise<void> {
  try {
    await daemon.client.call('domainCreate', { domain: domainRef(vm.uuid) });
  } catch (error) {
    if (!hasCode(error, ErrorCode.operationInvalid) || (await powerOf(daemon, vm.uuid)) === 'off') throw error;
  }
}

async function wake({ client }: Daemon, vm: Vm): Promise<void> {
  if (vm.power !== 'paused') return;
  const domain = domainRef(vm.uuid);
  const { state } = await client.call('domainGetState', { domain });
  await client.call(state === SUSPENDED_BY_GUEST ? 'domainWakeUp' : 'domainResume', { domain });
}

async function isOff(daemon: Daemon, vm: Vm): Promise<boolean> {
  // A transient domain vanishes when it stops.
  return ((await ifFound(powerOf(daemon, vm.uuid))) ?? 'off') === 'off';
}

export async function shutDown(daemon: Daemon, vm: Vm, timeoutMs: number, { signal }: Task): Promise<boolean> {
  const deadline = Date.now() + timeoutMs;
  await wake(daemon, vm);
  let askedAt: number | undefined;
  const ask = async (): Promise<boolean | undefined> => {
    if (await isOff(daemon, vm)) return true;
    if (askedAt !== undefined && Date.now() >= deadline) return false;
    if (askedAt === undefined || Date.now() - askedAt >= PRESS_AGAIN_MS) {
      const flags = askedAt === undefined ? Shutdown.byAgentOrButton : Shutdown.byButton;
      askedAt = Date.now();
      await daemon.client
        .call('domainShutdown', { domain: domainRef(vm.uuid), flags }, { signal, timeoutMs: PRESS_AGAIN_MS })
        .catch((error) => {
          // The agent hangs, or the guest has stopped just now. Either way its state will tell.
          const isPassing = hasCode(
            error,
            ErrorCode.operationInvalid,
            ErrorCode.operationTimeout,
            ErrorCode.agentUnresponsive,
          );
          if (!isPassing && !(error instanceof CallTimeoutError)) throw error;
        });
    }
    return undefined;
  };
  return poll(ask, { signal, firstMs: POLL_MS, longestMs: POLL_MS });
}

export async function powerOff(daemon: Daemon, vm: Vm): Promise<void> {
  try {
    await daemon.client.call('domainDestroy', { domain: domainRef(vm.uuid) });
  } catch (error) {
    if (!(error instanceof LibvirtError) || !(await isOff(daemon, vm))) throw error;
  }
}
