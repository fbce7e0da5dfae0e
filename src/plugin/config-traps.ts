// Configurations that are legal HCL, but that the CLI cannot carry through a plan.
import type { Block, Diagnostic, ObjectValue, Path, Value } from './api.ts';
import { isObjectValue } from './encode.ts';
import { childShape, formatPath, type Shape, shapeOfBlock } from './shape.ts';

function stepsOf(value: Value | undefined): readonly (string | number)[] {
  if (Array.isArray(value)) return [...value.keys()];
  return isObjectValue(value) ? Object.keys(value) : [];
}

function nullElement(path: Path): Diagnostic {
  return {
    severity: 'error',
    summary: 'Null element',
    detail: `${formatPath(path)} is null, which can crash the CLI. Leave the element out instead.`,
    path,
  };
}

function writeOnlyUnsupported(path: Path): Diagnostic {
  return {
    severity: 'error',
    summary: 'Write-only attributes need a newer CLI',
    detail: `${formatPath(path)} is write-only, which needs OpenTofu or Terraform 1.11 or later. Upgrade, or leave it unset.`,
    path,
  };
}

export function findConfigTraps(config: ObjectValue, block: Block, acceptsWriteOnly: boolean): Diagnostic[] {
  const found: Diagnostic[] = [];
  const visit = (value: Value | undefined, shape: Shape, path: Path): void => {
    for (const step of stepsOf(value)) {
      const child = (value as ObjectValue)[step];
      const inner = child === null ? undefined : childShape(shape, step);
      if (child === null) {
        if ('nested' in shape) found.push(nullElement([...path, step]));
      } else if (inner?.writeOnly && !acceptsWriteOnly) {
        found.push(writeOnlyUnsupported([...path, step]));
      } else if (inner) {
        visit(child, inner, [...path, step]);
      }
    }
  };
  visit(config, shapeOfBlock(block), []);
  return found;
}
