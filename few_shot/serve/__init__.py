"""A classifier over HTTP, with a page on which to teach it. Its public interface is its routes."""
