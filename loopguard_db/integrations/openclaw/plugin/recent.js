const MAX_SIZE = 10_000;

/** A map that forgets its oldest entries, so that a gateway can run for ever. */
export class Recent extends Map {
  set(key, value) {
    this.delete(key);
    if (this.size >= MAX_SIZE) this.delete(this.keys().next().value);
    return super.set(key, value);
  }
}
