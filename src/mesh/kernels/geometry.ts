// Helpers for kernels: triangles, boxes and solid angles.

import type { Thread, Vector } from '../../index.js';

export type Real = 'f32' | 'f64';
export type Numbers = { [index: number]: number; readonly length: number };

/**
 * A triangle's frame is 12 numbers: the corner where its longest edge starts, unit vectors along that edge and across it,
 * the edge's length, and the third corner's two coordinates. It is worked out in f64, so slivers cost a query no precision.
 */
export const FRAME = 12;

function vectorAt(t: Thread, array: Numbers, at: number): Vector {
  return t.vector(array[at], array[at + 1], array[at + 2]);
}

/** How far along the segment from the origin to (dx, dy) its nearest point to (x, y) is, from 0 to 1. */
function along(x: number, y: number, dx: number, dy: number): number {
  const dot = x * dx + y * dy;
  const squared = dx * dx + dy * dy;
  return dot <= 0 ? 0 : dot >= squared ? 1 : dot / squared;
}

/**
 * Gives p's offset from its nearest point, as its three coordinates in the frame, and then the part that is
 * nearest: corner 0 to 2 from the origin, 3 to 5 for the edges that start at those, or 6 for the face.
 */
function offsetFrom(t: Thread, c: Geometry, frame: Numbers, p: Vector): Vector {
  const q = t.vector(p - c.vectorAt(t, frame, 0));
  const u = c.vectorAt(t, frame, 3);
  const v = c.vectorAt(t, frame, 6);
  const x = t.dot(q, u);
  const y = t.dot(q, v);
  const length = frame[9];
  const cx = frame[10];
  const cy = frame[11];
  let dx = x - Math.min(Math.max(x, 0), length);
  let dy = y;
  let part = x <= 0 ? 0 : x >= length ? 1 : 3;
  // Neither end of the longest edge is obtuse, so only a point above it can be nearer to the others.
  if (y > 0) {
    const outsideLeft = cy * x <= cx * y;
    const outsideRight = cy * (length - x) <= (length - cx) * y;
    const left = c.along(x, y, cx, cy);
    const right = c.along(x - length, y, cx - length, cy);
    const [lx, ly] = [x - left * cx, y - left * cy];
    const [rx, ry] = [x - length - right * (cx - length), y - right * cy];
    const isLeft = lx * lx + ly * ly < rx * rx + ry * ry;
    const inside = !outsideLeft && !outsideRight;
    dx = inside ? 0 : isLeft ? lx : rx;
    dy = inside ? 0 : isLeft ? ly : ry;
    part = inside ? 6 : isLeft ? (left === 0 ? 0 : left === 1 ? 2 : 5) : right === 0 ? 1 : right === 1 ? 2 : 4;
  }
  return t.vector(dx, dy, t.dot(q, t.cross(u, v)), part);
}

function squaredToTriangle(t: Thread, c: Geometry, frames: Numbers, leaf: number, p: Vector): number {
  const offset = c.offsetFrom(t, c, t.load(frames, t.index(leaf) * 12, 12), p);
  return offset.x * offset.x + offset.y * offset.y + offset.z * offset.z;
}

/** A box is its three least coordinates, and then its three greatest. */
function squaredToBox(box: Numbers, at: number, p: Vector): number {
  const x = Math.max(box[at] - p.x, p.x - box[at + 3], 0);
  const y = Math.max(box[at + 1] - p.y, p.y - box[at + 4], 0);
  const z = Math.max(box[at + 2] - p.z, p.z - box[at + 5], 0);
  return x * x + y * y + z * z;
}

/** The share of the sphere around p that a triangle covers, by the formula of Van Oosterom and Strackee (1983). */
function windingOf(t: Thread, c: Geometry, corners: Numbers, leaf: number, p: Vector): number {
  const own = t.load(corners, t.index(leaf) * 12, 12);
  const first = t.normalize(c.vectorAt(t, own, 0) - p);
  const second = t.normalize(c.vectorAt(t, own, 3) - p);
  const third = t.normalize(c.vectorAt(t, own, 6) - p);
  const volume = t.dot(first, t.cross(second - first, third - first));
  // For a triangle with no area, the formula gives 0 over nearly 0 near its edges.
  return own[9] > 0
    ? (own[10] * Math.atan2(volume, 1 + t.dot(first, second) + t.dot(second, third) + t.dot(third, first))) /
        (2 * Math.PI)
    : 0;
}

export const GEOMETRY = { vectorAt, along, offsetFrom, squaredToTriangle, squaredToBox, windingOf };

/** The helpers, as a kernel's third parameter has them. */
export interface Geometry {
  readonly vectorAt: typeof vectorAt;
  readonly along: typeof along;
  readonly offsetFrom: typeof offsetFrom;
  readonly squaredToTriangle: typeof squaredToTriangle;
  readonly squaredToBox: typeof squaredToBox;
  readonly windingOf: typeof windingOf;
}
