import { forbid } from '../errors.ts';
import type { Job } from '../job.ts';
import type { Properties } from '../schema/spec.ts';
import { needVolumeAccess } from '../storage/volumes.ts';
import { aclPathOf } from '../vm/bridges.ts';
import type { Subject } from '../vm/permissions.ts';
import { needSpace } from '../vm/permissions.ts';
import type { Config } from '../vm/state.ts';
import { isMountKey, mountType, newVolumeRequest, parseKey, parseMount } from './config.ts';

const KEY_PRIVILEGES: [RegExp, string][] = [
  [/^(cores|cpulimit|cpuunits)$/, 'VM.Config.CPU'],
  [/^(rootfs|mp\d+)$/, 'VM.Config.Disk'],
  [/^(memory|swap)$/, 'VM.Config.Memory'],
  [/^(net\d+|nameserver|searchdomain|hostname)$/, 'VM.Config.Network'],
];

export function needBridge({ cluster, caller }: Job, { bridge, tag }: Properties): void {
  if (bridge) caller.need(`${aclPathOf(cluster, bridge)}${tag ? `/${tag}` : ''}`, 'SDN.Use');
}

/** Flags are compared as they are spelt, so writing out a default counts as a change. */
function needFeatures(job: Job, { vmid, pool }: Subject, old: Config, value: string | undefined): void {
  if (old.unprivileged !== '1') forbid('changing feature flags for privileged container is only allowed for root@pam');
  const [before, after] = [parseKey('features', old.features), parseKey('features', value)];
  const changed = Object.keys({ ...before, ...after }).filter((name) => before[name] !== after[name]);
  if (changed.some((name) => name !== 'nesting'))
    forbid('changing feature flags (except nesting) is only allowed for root@pam');
  if (changed.length > 0) job.caller.needOnVm(vmid, pool, 'VM.Allocate');
}

/** `changes` has undefined for a key that is deleted. */
export function needContainerKeys(job: Job, subject: Subject, old: Config, changes: Partial<Config>): void {
  if (job.caller.isRoot) return;
  for (const [key, value] of Object.entries(changes)) {
    if (key.startsWith('dev')) forbid('configuring device passthrough is only allowed for root@pam');
    if (key === 'hookscript') forbid('changing the hookscript is only allowed for root@pam');
    if (key === 'features') needFeatures(job, subject, old, value);
    else
      job.caller.needOnVm(
        subject.vmid,
        subject.pool,
        KEY_PRIVILEGES.find(([pattern]) => pattern.test(key))?.[1] ?? 'VM.Config.Options',
      );
    if (/^net\d/.test(key)) for (const nic of [old[key], value]) needBridge(job, parseKey(key, nic));
    if (!isMountKey(key) || value === undefined) continue;
    const mount = parseMount(key, value);
    if (mountType(mount) !== 'volume') forbid(`mount point type ${mountType(mount)} is only allowed for root@pam`);
    const request = newVolumeRequest(mount);
    if (request) needSpace(job, request.storage);
    else needVolumeAccess(job, mount.volume, subject.vmid);
  }
}
