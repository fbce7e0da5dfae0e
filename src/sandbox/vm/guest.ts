import { randomUUID } from 'node:crypto';
import type { Cluster } from '../cluster.ts';
import type { Job } from '../job.ts';
import { type Data, storageOf } from '../storage/storages.ts';
import { locate } from '../storage/volumes.ts';
import type { GuestBehaviour } from '../types.ts';
import { agentEnabled } from './config.ts';
import { bootDisks, type Drive, drivesOf } from './drives.ts';
import { readFirstBoot } from './first-boot.ts';
import type { Guest, Vm } from './state.ts';

/** Nothing boots unless a disk in the boot order holds an operating system. */
export function bootGuest(job: Job, vm: Vm): Guest | undefined {
  const dataOf = ([, { file }]: [string, Drive]): Data | undefined =>
    storageOf(file) ? locate(job, file).volume?.data : undefined;
  if (!bootDisks(vm.config).some((disk) => dataOf(disk)?.bootable)) return undefined;
  const seed = drivesOf(vm.config)
    .map((drive) => dataOf(drive)?.seed)
    .find(Boolean);
  return {
    bootId: randomUUID(),
    readyAt: job.cluster.time.now() + job.cluster.tuning.bootMs,
    hasAgent: agentEnabled(vm.config),
    firstBoot: seed && readFirstBoot(seed),
    commands: new Map(),
  };
}

export function behaviourOf(cluster: Cluster, vm: Vm): GuestBehaviour {
  return cluster.guests.get(vm.id) ?? cluster.guests.get('all') ?? {};
}

function awakeGuest(cluster: Cluster, { process }: Vm): Guest | undefined {
  return process?.guest && !process.paused && cluster.time.now() >= process.guest.readyAt ? process.guest : undefined;
}

export function cooperates(cluster: Cluster, vm: Vm, unless: 'ignoresShutdown' | 'refusesUnplug'): boolean {
  return awakeGuest(cluster, vm) !== undefined && !behaviourOf(cluster, vm)[unless];
}

export function agentAnswers(cluster: Cluster, vm: Vm): boolean {
  return awakeGuest(cluster, vm)?.hasAgent === true && behaviourOf(cluster, vm).agent !== 'silent';
}
