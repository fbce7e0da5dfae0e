// Names may repeat on Proxmox VE, so a name does not show that a killed apply left a VM behind. Until its create has
// ended, a VM's notes therefore end with a mark, which is no part of its description.

import type { Properties } from '../properties.ts';

export const LONGEST_DESCRIPTION = 8192;

const MARK = /(?:^|\n\n)(Steady is making this (?:VM|container) \([0-9a-f-]{36}\)\.)\s*$/;

export function markFor(uuid: string, isContainer = false): string {
  return `Steady is making this ${isContainer ? 'container' : 'VM'} (${uuid}).`;
}

export function markIn(config: Properties): string | undefined {
  return MARK.exec(config.text('description'))?.[1];
}

export function descriptionIn(config: Properties): string {
  return config.text('description').replace(MARK, '');
}

/** Keeps the mark, if there is room for it. */
export function setDescription(config: Properties, text: string): void {
  const marked = [text.trimEnd(), markIn(config)].filter(Boolean).join('\n\n');
  const keepsMark = markIn(config) !== undefined && Buffer.byteLength(marked) <= LONGEST_DESCRIPTION;
  config.put('description', (keepsMark ? marked : text) || undefined);
}
