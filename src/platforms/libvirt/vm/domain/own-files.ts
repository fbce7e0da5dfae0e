// The note that lists the files which go with a VM but are not disks: seeds, and firmware state that it has let go.

import { posix } from 'node:path';
import { ownerTag } from '../../volumes/names.ts';
import type { Definition } from './definition.ts';

export const FILES_NOTE = 'file';

/** A copy made outside Steady has its original's notes, so only files with this VM's tag count. */
export function ownFiles({ notes, uuid }: Definition): string[] {
  return notes.list(FILES_NOTE).filter((path) => posix.basename(path).includes(ownerTag(uuid)));
}

export function setOwnFiles({ notes }: Definition, paths: readonly (string | undefined)[]): void {
  notes.set(FILES_NOTE, [...new Set(paths.filter((path) => path !== undefined))]);
}
