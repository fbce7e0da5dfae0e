import type { Destruction } from '../../driver.ts';
import { domainRef, type Host } from '../host.ts';
import { deleteFiles } from '../volumes/files.ts';
import { refuseIfInUse } from '../volumes/usage.ts';
import { ifFound } from '../wire/errors.ts';
import type { Vm } from './observe.ts';
import { cancelAbandonedMoves } from './update/disks.ts';
import { ownFiles } from './update/seed.ts';

/** The managed save, the records of snapshots and checkpoints, and the EFI variables. libvirt drops the TPM's state itself. */
const WITH_EVERYTHING = 1 | 2 | 4 | 16;

/** The domain goes last, so that a failure leaves it in state, with what remains of its volumes. */
export async function destroy(host: Host, vm: Vm, { owned, stop }: Destruction): Promise<void> {
  await refuseIfInUse(host, [...owned], vm.uuid, 'deleting');
  await cancelAbandonedMoves(host, vm);
  await stop();
  await deleteFiles(host, [...owned, ...ownFiles(vm.native.stored)]);
  await ifFound(host.client.call('domainUndefine', { domain: domainRef(vm.uuid), flags: WITH_EVERYTHING }));
}
