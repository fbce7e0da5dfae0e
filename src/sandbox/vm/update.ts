import { createHash, randomBytes } from 'node:crypto';
import { fail, rejectParams } from '../errors.ts';
import type { Job } from '../job.ts';
import { specFor, splitList } from '../schema/spec.ts';
import { VM_OPTIONS } from '../schema/vm-options.ts';
import { locate } from '../storage/volumes.ts';
import { memoryOf } from './config.ts';
import { erase, provideDisk, retire, undoable } from './disks.ts';
import { bootOrder, isDriveSlot, isRemovable, parseDrive, printBootOrder } from './drives.ts';
import { applyPending, dropIdlePending, hotplugPending } from './pending.ts';
import { needBridges, needDevice, needDrive, needKeys, needStorage } from './permissions.ts';
import { isWindows, normaliseSettings, pinnedMachine } from './settings.ts';
import type { Config, Vm } from './state.ts';
import { checkDigest, checkUnlocked, checkUnprotected, loadVm, save, withVmLock } from './vm.ts';

export interface UpdateRequest {
  settings: Config;
  delete?: string;
  revert?: string;
  digest?: string;
  /** Destroys the volumes of deleted drives. */
  force?: boolean;
  skiplock?: boolean;
}

/** Makes the checks that precede the lock. The returned function does the update, in a task or not. */
export function prepareUpdate(job: Job, vmid: number, request: UpdateRequest): (worker: Job) => Promise<void> {
  if (request.skiplock) job.caller.needRootFor('skiplock');
  const settings = normaliseSettings(job, request.settings);
  const deletes = splitList(request.delete).map((key) => (key === 'cdrom' ? 'ide2' : key));
  const reverts = splitList(request.revert);
  if (deletes.length + reverts.length + Object.keys(settings).length === 0) fail('no options specified');
  checkKeyLists(settings, deletes, reverts);
  if (settings.hookscript && !locate(job, settings.hookscript).volume) {
    rejectParams({ hookscript: `script '${settings.hookscript}' does not exist\n` });
  }
  needKeys(job, { vmid }, [...deletes, ...Object.keys(settings)]);
  needStorage(job, vmid, settings);
  needBridges(job, settings);
  const load = (): Vm => {
    const vm = loadVm(job, vmid);
    checkDigest(vm, request.digest);
    if (!request.skiplock) checkUnlocked(vm);
    checkBalloon(vm, settings);
    return vm;
  };
  load();
  return (worker) =>
    withVmLock(worker, vmid, async () => {
      const vm = load();
      worker.log(`update VM ${vmid}: ${summary(request)}`);
      await worker.work();
      for (const key of reverts) {
        const live = vm.config[key];
        if (live !== undefined) settings[key] = live;
        else if (key in vm.pending) deletes.push(key);
      }
      try {
        await new Update(worker, vm, settings, deletes).run(request.force ?? false);
      } finally {
        // Whatever was reached before a failure stays, as pending.
        save(job.cluster, vm);
      }
    });
}

function summary({ settings, delete: deletes }: UpdateRequest): string {
  const entries = Object.entries(deletes ? { ...settings, delete: deletes } : settings).sort();
  return entries.map(([key, value]) => `-${key} ${key === 'cipassword' ? '<hidden>' : value}`).join(' ');
}

function checkKeyLists(settings: Config, deletes: string[], reverts: string[]): void {
  const known = (key: string): boolean => specFor(VM_OPTIONS, key) !== undefined || /^(parent|meta)$/.test(key);
  for (const key of reverts) {
    if (!known(key)) rejectParams({ revert: `unknown option '${key}'` });
    if (key in settings) rejectParams({ delete: `you can't use '-${key}' and -revert ${key}' at the same time` });
  }
  for (const key of deletes) {
    if (!known(key)) rejectParams({ delete: `unknown option '${key}'` });
    if (key in settings) rejectParams({ delete: `you can't use '-${key}' and -delete ${key}' at the same time` });
    if (reverts.includes(key)) {
      rejectParams({ revert: `you can't use '-delete ${key}' and -revert ${key}' at the same time` });
    }
  }
}

function checkBalloon(vm: Vm, settings: Config): void {
  if (!settings.memory && !settings.balloon) return;
  const { memory, balloon } = { ...vm.config, ...vm.pending, ...settings };
  if (Number(balloon ?? 0) > memoryOf(memory)) fail('balloon value too large (must be smaller than assigned memory)');
}

/** Has the look of a SHA-256 crypt hash. No guest ever checks it. */
function hashedPassword(password: string): string {
  if (/^\$([156]|2[ay])(\$.+){2}/.test(password)) return password;
  const salt = randomBytes(4).toString('hex');
  const hash = createHash('sha256').update(salt + password);
  return `$5$${salt}$${hash.digest('base64').replaceAll('+', '.').replace('=', '')}`;
}

/** Stages every change as pending, and then promotes what it can. */
class Update {
  readonly #job: Job;
  readonly #vm: Vm;
  readonly #settings: Config;
  readonly #deletes: string[];
  readonly #touched: Set<string>;
  #bootOrder: string[];

  constructor(job: Job, vm: Vm, settings: Config, deletes: string[]) {
    this.#job = job;
    this.#vm = vm;
    this.#settings = settings;
    this.#deletes = deletes;
    this.#touched = new Set([...deletes, ...Object.keys(settings)]);
    this.#bootOrder = bootOrder(vm.config.boot);
  }

  async run(force: boolean): Promise<void> {
    const vm = this.#vm;
    for (const key of this.#deletes) await this.#stageDelete(key, force);
    // Proxmox takes the keys in any order. Here drives go first, so a bad drive stops the rest.
    const rank = (key: string): string => `${isDriveSlot(key) ? 0 : 1}${key}`;
    for (const [key, value] of Object.entries(this.#settings).sort(([a], [b]) => (rank(a) < rank(b) ? -1 : 1))) {
      if (vm.pending[key] !== value) await this.#stage(key, value);
      vm.deletes.delete(key);
    }
    dropIdlePending(vm);
    const errors = await (vm.process ? hotplugPending(this.#job, vm, this.#touched) : applyPending(this.#job, vm));
    if (Object.keys(errors).length > 0) rejectParams(errors);
  }

  async #stageDelete(key: string, force: boolean): Promise<void> {
    const job = this.#job;
    const vm = this.#vm;
    const value = vm.config[key] ?? vm.pending[key];
    if (value === undefined) {
      job.log(`cannot delete '${key}' - not set in current configuration!`);
      return;
    }
    if (key.startsWith('unused')) {
      checkUnprotected(vm, `can't remove unused disk '${value}'`);
      job.caller.need(`/vms/${vm.id}`, 'VM.Config.Disk');
      await erase(job, vm, key, parseDrive(key, value));
    } else if (isDriveSlot(key)) {
      checkUnprotected(vm, `can't remove drive '${key}'`);
      needDrive(job, vm.id, parseDrive(key, value));
      if (key in vm.pending) await retire(job, vm, parseDrive(key, value));
    } else needDevice(job, { vmid: vm.id }, key, value, 'delete');
    delete vm.pending[key];
    if (this.#bootOrder.includes(key)) this.#stageBootOrder(this.#bootOrder.filter((device) => device !== key));
    if (key === 'tags' || key.startsWith('unused')) delete vm.config[key];
    else vm.deletes.set(key, force);
  }

  async #stage(key: string, value: string): Promise<void> {
    const vm = this.#vm;
    const old = vm.config[key];
    if (isDriveSlot(key)) return this.#stageDrive(key, value);
    for (const held of old ? [old, value] : [value]) needDevice(this.#job, { vmid: vm.id }, key, held, 'modify');
    if (key === 'cipassword') {
      vm.config.cipassword = isWindows(vm.config.ostype) ? value : hashedPassword(value);
    } else if (key === 'boot' && bootOrder(value).length > 0) {
      const present = { ...vm.config, ...vm.pending, ...this.#settings };
      const absent = bootOrder(value).find((device) => !present[device] || this.#deletes.includes(device));
      if (absent) fail(`invalid bootorder: device '${absent}' does not exist'`);
      vm.pending.boot = printBootOrder(bootOrder(value));
      if (vm.config.bootdisk) vm.deletes.set('bootdisk', false);
    } else vm.pending[key] = value;
    if (key === 'ostype' && !this.#touched.has('machine') && !vm.pending.machine) {
      const machine = pinnedMachine(this.#job, vm.config.machine, value);
      if (machine) vm.pending.machine = machine;
    }
  }

  async #stageDrive(slot: string, value: string): Promise<void> {
    const job = this.#job;
    const vm = this.#vm;
    const drive = parseDrive(slot, value);
    const [old, staged] = [vm.config[slot], vm.pending[slot]].map((held) =>
      held ? parseDrive(slot, held) : undefined,
    );
    if (old) needDrive(job, vm.id, old);
    if (slot === 'tpmstate0' && old?.file === drive.file && (old.version ?? 'v1.2') !== (drive.version ?? 'v1.2')) {
      fail('cannot change TPM state version after creation');
    }
    needDrive(job, vm.id, drive);
    if (staged) await retire(job, vm, staged);
    vm.pending[slot] = await undoable(job, (made) => provideDisk(job, vm, slot, drive, made));
    if (this.#bootOrder.length > 0 && isRemovable(drive) && !this.#bootOrder.includes(slot)) {
      this.#stageBootOrder([...this.#bootOrder, slot]);
    }
  }

  #stageBootOrder(devices: string[]): void {
    this.#bootOrder = devices;
    this.#vm.pending.boot = printBootOrder(devices);
    this.#touched.add('boot');
  }
}
