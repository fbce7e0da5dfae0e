// Small edits that many fields share.

import { KiB } from '../../../../schema/units.ts';
import {
  child,
  ensureChild,
  removeChildren,
  setAttributes,
  text,
  type XmlAttributes,
  type XmlElement,
} from '../../../shared/xml.ts';

/** Sets attributes on a child, which exists only while it holds something. */
export function patchChild(parent: XmlElement, name: string, attributes: XmlAttributes): void {
  setAttributes(ensureChild(parent, name), attributes);
  dropIfEmpty(parent, name);
}

export function dropIfEmpty(parent: XmlElement, name: string): void {
  const found = child(parent, name);
  if (!found || Object.keys(found.attributes).length > 0 || text(found).trim() !== '') return;
  if (found.children.every((node) => node.kind === 'text')) removeChildren(parent, (each) => each === found);
}

/** libvirt gives every memory size in KiB, whatever it was given. */
export function bytesIn(size: XmlElement | undefined): number {
  return Number(text(size) ?? 0) * KiB;
}
