// Whether the image that a disk names is the one that it was made from.

import type { Configuration } from '../guests/configuration.ts';
import { type Content, isSameContent } from '../guests/images.ts';
import type { BySlot } from '../guests/spec.ts';
import { pathText } from '../schema/problem.ts';
import { namesVolume } from './equivalence.ts';
import { appliedTo, type KnownGuest } from './known-guest.ts';

/** While its id is unknown, the image may be any that the run makes: `mixed` if only some of those are the same. */
export type Likeness = 'same' | 'other' | 'mixed' | 'unknown';

function contentIn(guest: KnownGuest, table: Readonly<Record<string, Content>>, image: string): Content | undefined {
  return table[image] ?? Object.entries(table).find(([id]) => namesVolume(guest, image, id))?.[1];
}

/** For an image that this run makes. */
function newContent(guest: KnownGuest, image: string): Content | undefined {
  const { made, upcoming } = guest.images;
  return contentIn(guest, made, image) ?? upcoming.find(({ name }) => name !== '' && name === image)?.content;
}

function imagesIn(guest: KnownGuest, { declared }: Configuration): [slot: string, image: string][] {
  const { layout, imageSlot } = guest.rules.kind;
  const holders = Object.entries(imageSlot ? { [imageSlot]: declared.vm } : layout.drivesIn(declared));
  return holders.flatMap(([slot, { image }]) => (image ? [[slot, String(image)] as [string, string]] : []));
}

export function likenessOf(guest: KnownGuest, configuration: Configuration, slot: string): Likeness {
  const { layout, imageSlot } = guest.rules.kind;
  const [was, is] = [appliedTo(guest), configuration].map(
    (each) => Object.fromEntries(imagesIn(guest, each))[slot] ?? '',
  );
  const had = guest.contents[slot];
  const label = imageSlot ? 'image' : pathText([layout.drives, slot, 'image']);
  const [open] = configuration.unknown.map(pathText).filter((each) => `${label}.`.startsWith(`${each}.`));
  if (open) {
    const candidates = open === label ? guest.images.upcoming.map(({ content }) => content) : [];
    const same = candidates.filter((each) => had && each && isSameContent(had, each));
    if (same.length > 0) return same.length === candidates.length ? 'same' : 'mixed';
    return candidates.length > 0 && !candidates.includes(undefined) ? 'other' : 'unknown';
  }
  const fresh = newContent(guest, String(is));
  const content = fresh ?? contentIn(guest, guest.images.existing, String(is));
  if (had && content) return isSameContent(had, content) ? 'same' : 'other';
  return was === is && !fresh ? 'same' : 'other';
}

/** What the disks count as made from, once this configuration is applied. */
export function contentsOnceApplied(guest: KnownGuest, configuration: Configuration): BySlot<Content> {
  const before = Object.fromEntries(imagesIn(guest, appliedTo(guest)));
  const contents = imagesIn(guest, configuration).flatMap(([slot, image]) => {
    const known = newContent(guest, image) ?? contentIn(guest, guest.images.existing, image);
    const content = known ?? (before[slot] === image ? guest.contents[slot] : undefined);
    return content ? [[slot, content] as const] : [];
  });
  return Object.fromEntries(contents);
}

/**
 * At a refresh. A disk whose image is not followed takes that image's word, so that asking to follow it later does not
 * delete the disk for an old edit.
 */
export function withImagesRefreshed(guest: KnownGuest, existing: Readonly<Record<string, Content>>): KnownGuest {
  const applied = appliedTo(guest);
  const disks = imagesIn(guest, applied);
  const isFollowed = [...applied.policy.rebuild_on, ...applied.policy.replace_on].includes('image');
  const contents = disks.flatMap(([slot, image]) => {
    const [recorded, present] = [guest.contents[slot], contentIn(guest, existing, image)];
    const content = isFollowed ? (recorded ?? present) : (present ?? recorded);
    return content ? [[slot, content] as const] : [];
  });
  const images = { ...guest.images, existing: disks.length > 0 ? { ...existing } : {} };
  return { ...guest, contents: Object.fromEntries(contents), images };
}
