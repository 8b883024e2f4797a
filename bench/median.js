// The middle value, or the upper of two.

export const median = (values) => values.toSorted((a, b) => a - b)[values.length >> 1];
